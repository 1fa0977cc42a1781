"""Lists and answers pending approvals, for `gr approvals`, `gr approve` and `gr deny`."""

from graithd.state.agent_status.approvals import PendingApproval
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.services import Notify
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.agents import Approval, Decide
from protocol.messages.hooks import HookReply

DENIED = "The person denied this."


def waiting(fleet: Fleet) -> list[Approval]:
    """Return every approval that waits, oldest first."""
    return [_describe(session, ask) for session, ask in _pending(fleet)]


def decide(fleet: Fleet, request: Decide, notify: Notify) -> Approval:
    """Give the person's answer to an approval, through its waiting hook or else through its dialog."""
    session, ask = _find(fleet, request.target)
    approval, monitor = _describe(session, ask), session.monitor
    attach = f"answer it with `gr attach {approval.session_name}`"
    if fleet.settings.config.approvals.mode == "notify":
        raise GraithError("notify_only", 'approvals.mode is "notify", so graith does not answer', attach)
    if ask.hook:
        reply = HookReply("allow") if request.allow else HookReply("deny", request.reason or DENIED)
        monitor.approvals.release_hook(ask, reply)
    else:
        if not session.input.answer(ask, request.allow):
            raise GraithError("no_route", "only the agent's own dialog can take this answer", attach)
        if request.reason:
            notify(Notice("the agent's dialog takes no reason; tell it with `gr type`"))
    monitor.approvals.close([ask], "allowed" if request.allow else "denied")
    monitor.activity.wake_depth = 0
    monitor.update()
    return approval


def _pending(fleet: Fleet) -> list[tuple[LiveSession, PendingApproval]]:
    asks = [(session, ask) for session in fleet.sessions.values() for ask in session.open_approvals]
    return sorted(asks, key=lambda each: each[1].requested_at)


def _find(fleet: Fleet, target: str) -> tuple[LiveSession, PendingApproval]:
    """Return the pending approval of the session named `target`, or else the approval with that id.

    The result is (session, approval). Session names are tried first, because an agent has some say in the id
    of its own approval.
    """
    try:
        session = fleet.find(target)
    except GraithError:
        for session, ask in _pending(fleet):
            if ask.id == target:
                return session, ask
        hint = "it may have been answered; `gr approvals` lists what waits"
        raise GraithError("not_found", f"no session or pending approval is named {target!r}", hint) from None
    match session.open_approvals:
        case [ask]:
            return session, ask
        case []:
            raise GraithError("not_found", f"{session.name} is not waiting for an approval")
        case asks:
            hint = f"give one of their ids: {', '.join(ask.id for ask in asks)}"
            raise GraithError("ambiguous", f"{session.name} is waiting for {len(asks)} approvals", hint)


def _describe(session: LiveSession, ask: PendingApproval) -> Approval:
    return Approval(ask.id, session.id, session.name, ask.tool, ask.detail, ask.requested_at, ask.change)
