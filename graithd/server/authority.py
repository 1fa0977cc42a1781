"""Who is calling, and what they may ask for. A request type that is not in the table is refused.

An agent with no sandbox can read the person's token, so for it this only prevents accidents.
"""

import hmac
import secrets
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from graithd.sessions.launch import hash_token
from graithd.state.records import Record
from graithd.state.registry import Registry
from protocol.errors import GraithError
from protocol.files import write_atomically
from protocol.messages import (
    Message,
    agents,
    daemon,
    hooks,
    hosts,
    messaging,
    sandbox,
    schedules,
    sessions,
    terminal,
    watching,
    work,
)


class May(Enum):
    YES = auto()
    NO = auto()
    OWN_TREE = auto()  # Where `session` is itself or a descendant, in a sandbox no wider than its own.


class Row(NamedTuple):
    session: May
    sandboxed: May
    person: May = May.YES


ANYONE = Row(May.YES, May.YES)
PERSON = Row(May.NO, May.NO)
UNCONFINED = Row(May.YES, May.NO)
FAMILY = Row(May.YES, May.OWN_TREE)

AUTHORITY: dict[type[Message], Row] = {
    daemon.GetDaemonStatus: ANYONE,
    daemon.StopDaemon: PERSON,
    daemon.RestartDaemon: PERSON,
    daemon.ReloadConfig: PERSON,
    sessions.Create: ANYONE,  # sessions/sandboxing.py limits what, and where.
    sessions.Fork: FAMILY,
    sessions.CancelCreate: ANYONE,  # It reaches only what the caller itself began.
    sessions.RunSetup: FAMILY,
    sessions.ListSessions: ANYONE,
    sessions.GetSession: ANYONE,
    sessions.Watch: ANYONE,
    sessions.Stop: FAMILY,
    sessions.Restart: FAMILY,
    sessions.RestartInterrupted: PERSON,
    sessions.Delete: FAMILY,
    sessions.Restore: UNCONFINED,
    sessions.Purge: PERSON,
    sessions.FollowMoves: PERSON,
    sessions.Rename: FAMILY,
    sessions.SetSummary: Row(May.OWN_TREE, May.OWN_TREE),
    terminal.Attach: FAMILY,
    terminal.Detach: ANYONE,
    terminal.TypeText: FAMILY,
    terminal.ReadOutput: FAMILY,
    messaging.Publish: ANYONE,
    messaging.Send: ANYONE,
    messaging.ReadPosts: ANYONE,
    messaging.Ack: ANYONE,
    messaging.AwaitMail: Row(May.YES, May.YES, person=May.NO),
    messaging.ListTopics: ANYONE,
    hooks.Hook: Row(May.YES, May.YES, person=May.NO),
    hosts.GetMachine: UNCONFINED,
    hosts.TakeSnapshot: UNCONFINED,
    hosts.Fetch: UNCONFINED,
    agents.ListApprovals: UNCONFINED,
    agents.Decide: PERSON,
    agents.Interrupt: FAMILY,
    agents.SetBudget: PERSON,
    agents.Explain: FAMILY,
    agents.WatchEvents: ANYONE,  # A sandboxed session gets those of its own tree.
    agents.ListAgents: ANYONE,
    watching.WatchScreen: FAMILY,
    watching.WatchApprovals: UNCONFINED,
    watching.WatchLoads: UNCONFINED,
    watching.WatchTraffic: PERSON,
    work.Trust: PERSON,
    work.ProposeProject: UNCONFINED,
    work.FindConflicts: ANYONE,  # A sandboxed session gets its own.
    work.ReadDiff: FAMILY,
    work.Merge: UNCONFINED,
    work.FollowMerges: UNCONFINED,
    work.ListQueue: UNCONFINED,
    work.CancelMerges: UNCONFINED,
    work.CheckSession: UNCONFINED,
    work.Sync: UNCONFINED,
    work.GetHead: UNCONFINED,
    work.Prune: UNCONFINED,
    work.Compare: UNCONFINED,
    # A run is the person's: it has their environment, no parent, and outlives whoever asked for it.
    schedules.AddSchedule: PERSON,
    schedules.RemoveSchedule: PERSON,
    schedules.RunSchedule: PERSON,
    schedules.ResumeSchedule: PERSON,
    schedules.LendEnvironment: PERSON,
    schedules.ListSchedules: UNCONFINED,
    schedules.ListRuns: UNCONFINED,
    sandbox.AskSandbox: UNCONFINED,
    sandbox.GetProfile: UNCONFINED,
    sandbox.GetShell: UNCONFINED,
    sandbox.GetSandboxOffer: PERSON,
    sandbox.AnswerSandboxOffer: PERSON,
}

# For a command inside an agent's own sandbox, which graith must not be a way out of.
_THROUGH_PIPES = {
    *(messaging.Publish, messaging.Send, messaging.ReadPosts, messaging.Ack, messaging.ListTopics),
    *(sessions.SetSummary, sessions.ListSessions, sessions.GetSession, sessions.Watch, agents.Explain),
}


def check_visitor(request: Message) -> None:
    """An agent of another machine has no inbox here, and its words must not pass for the person's."""
    insists = isinstance(request, terminal.TypeText) and (request.force or not request.submit)
    could_answer = insists or isinstance(request, terminal.Attach | agents.Interrupt)  # A dialog.
    if AUTHORITY[type(request)].session is May.NO or could_answer:
        raise GraithError("forbidden", "only the person can do this", "run it outside any session")
    if isinstance(request, messaging.Publish | messaging.Send | messaging.ReadPosts | messaging.Ack):
        hint = "with [messages.nats], use `gr msg` with no --host"
        raise GraithError("forbidden", "an agent's messages do not go through ssh", hint)


class Authority:
    """A caller is a session's id, or None for the person."""

    def __init__(self, registry: Registry, token_file: Path) -> None:
        self._registry = registry
        if not token_file.exists() or not token_file.read_text().strip():
            write_atomically(token_file, secrets.token_urlsafe(24).encode())
        self._persons_hash = hash_token(token_file.read_text().strip())

    def identify(self, token: str) -> str | None:
        offered = hash_token(token)
        if hmac.compare_digest(offered, self._persons_hash):
            return None
        for record in self._registry.records.values():
            if record.launch and hmac.compare_digest(offered, record.launch.token_hash):
                return record.id
        raise GraithError("unauthorized", "the token is not valid", "a session's token ends with its agent")

    def check(self, caller: str | None, request: Message, piped: bool) -> None:
        row = AUTHORITY.get(type(request))
        if row is None:
            name = getattr(request, "name", request.type_name)
            hint = "if gr is newer than the daemon, run `gr daemon restart`"
            raise GraithError("unknown_request", f"the daemon takes no request {name[:80]!r}", hint)
        if piped and not (caller and type(request) in _THROUGH_PIPES):
            hint = "ask to run the command outside it"
            raise GraithError(
                "forbidden", "from the agent's sandbox, gr can only list, message and set a status", hint
            )
        own = self._registry.records.get(caller) if caller else None
        if caller and not own:
            raise GraithError("unauthorized", "this session has been purged")
        may = row.person if not own else row.sandboxed if own.sandbox else row.session
        if may is May.NO:
            who = "a session" if not own else "the person" if row.session is May.NO else "what has no sandbox"
            raise GraithError(
                "forbidden", f"only {who} can do this", "run it outside any session" if own else ""
            )
        if own and may is May.OWN_TREE:
            self._check_reach(own, getattr(request, "session"))  # noqa: B009
        if (
            own
            and own.sandbox
            and isinstance(request, sessions.Create)
            and request.share_worktree is not None
        ):
            self._check_reach(own, request.share_worktree)

    def _check_reach(self, own: Record, name: str) -> None:
        target = self._registry.find(name)
        if target.id != own.id and target not in self._registry.descendants(own.id):
            raise GraithError("forbidden", f"{target.name} is not this session, nor one that it started")
        if own.sandbox and not (target.sandbox and not target.sandbox.excess_over(own.sandbox)):
            raise GraithError("forbidden", f"{target.name} is allowed more than this session is")
