"""Works out which pending approvals the arguments of `gr approve` and `gr deny` stand for.

The approvals are listed once and then answered by id. So one that an agent asks for in the meantime is never
answered by mistake.
"""

import shlex

import click

from gr.client.connector import without_host
from gr.client.fan_outs import fan_out_members, find_session, list_sessions
from gr.commands.shared.batch import BatchTarget
from gr.commands.shared.parameters import SESSION_OR_FAN_OUT
from protocol.client import Client
from protocol.errors import GraithError
from protocol.messages.agents import Approval, ListApprovals
from protocol.messages.sessions import Session

targets_argument = click.argument(
    "targets", metavar="SESSION|ID...", type=SESSION_OR_FAN_OUT, nargs=-1, required=True
)


def resolve_approvals(client: Client, names: list[str], allowing: bool) -> list[BatchTarget]:
    """Return the pending approvals that `names` stand for. Each is an approval id, a session or a fan-out.

    An unknown name is an error. A session with no approval, or with several, gives a `BatchTarget` that has a
    `problem`. `allowing` is true for `gr approve`, and false for `gr deny`.
    """
    approvals, sessions = client.request(ListApprovals()).approvals, list_sessions(client)
    targets = []
    for name in names:
        approval = next((each for each in approvals if without_host(each.id) == without_host(name)), None)
        if session := find_session(sessions, name):
            targets.append(_target_for_session(session, approvals))
        elif members := fan_out_members(sessions, name):
            targets += _targets_for_fan_out(name, members, approvals, allowing)
        elif approval and (session := find_session(sessions, approval.session_id)):
            targets.append(_target_for_approval(session, approval, approvals))
        else:
            hint = "it may have been answered; `gr approvals` lists what waits"
            raise GraithError("not_found", f"no session or pending approval is named {name!r}", hint)
    return targets


def _targets_for_fan_out(
    name: str, members: list[Session], approvals: list[Approval], allowing: bool
) -> list[BatchTarget]:
    """Return the pending approvals of a fan-out's sessions, or a failure for each session if there are none.

    With `allowing`, it is an error if the sessions ask for different things, since the person may have read
    just one of the requests.
    """
    ids = {member.id for member in members}
    pending = [each for each in approvals if each.session_id in ids]
    if allowing and len({(each.tool, each.detail, each.change) for each in pending}) > 1:
        hint = f"read them with `gr approvals`, then name the ones to allow: {_ids(pending)}"
        raise GraithError("ambiguous", f"the sessions of {name} are asking for different things", hint)
    waiting = {each.session_id for each in pending} or ids
    return [_target_for_session(member, approvals) for member in members if member.id in waiting]


def _target_for_session(session: Session, approvals: list[Approval]) -> BatchTarget:
    match [each for each in approvals if each.session_id == session.id]:
        case [approval]:
            return _target_for_approval(session, approval, approvals)
        case []:
            problem = GraithError("not_found", "it is not waiting for an approval")
        case several:
            hint = f"name the ones that you mean: {_ids(several)}"
            problem = GraithError("ambiguous", f"it is waiting for {len(several)} approvals", hint)
    return BatchTarget(session, session.id, problem)


def _target_for_approval(session: Session, approval: Approval, approvals: list[Approval]) -> BatchTarget:
    # Ids are short, and need not be unique across sessions. The daemon would answer the oldest match.
    if sum(each.id == approval.id for each in approvals) > 1:
        hint = f"answer it with `gr attach {shlex.quote(session.name)}`"
        problem = GraithError("ambiguous", f"several approvals have the id {approval.id}", hint)
        return BatchTarget(session, session.id, problem)
    return BatchTarget(session, approval.id)


def _ids(approvals: list[Approval]) -> str:
    return shlex.join(each.id for each in approvals)
