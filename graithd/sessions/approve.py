"""`gr approvals`, `gr approve` and `gr deny`."""

from graithd.state.agent_status.approvals import Ask
from graithd.state.fleet import Fleet, Notify
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.agents import Approval, Decide
from protocol.messages.hooks import HookReply

DENIED = "The person denied this."


def waiting(fleet: Fleet) -> list[Approval]:
    """Oldest first."""
    return [_view(fleet, session_id, ask) for session_id, ask in _open(fleet)]


def decide(fleet: Fleet, request: Decide, notify: Notify) -> Approval:
    session_id, ask = _find(fleet, request.target)
    approval, monitor = _view(fleet, session_id, ask), fleet.monitor(session_id)
    attach = f"answer it with `gr attach {approval.session_name}`"
    if fleet.settings.config.approvals.mode == "notify":
        raise GraithError("notify_only", 'approvals.mode is "notify", so graith does not answer', attach)
    if ask.hook:
        reply = HookReply("allow") if request.allow else HookReply("deny", request.reason or DENIED)
        monitor.approvals.hand_back(ask, reply)
    else:
        monitor.look()
        rule, pty = monitor.match and monitor.match.rule, fleet.console(session_id).pty
        keys = rule and rule.state == "approval" and (rule.allow_keys if request.allow else rule.deny_keys)
        # Of several, there is no telling which one the dialog is about.
        if not (keys and pty and monitor.approvals.open == [ask]):
            raise GraithError("no_route", "only the agent's own dialog can take this answer", attach)
        pty.input.write(keys.encode())
        if request.reason:
            notify(Notice("the agent's dialog takes no reason; tell it with `gr type`"))
    monitor.approvals.close([ask], "allowed" if request.allow else "denied")
    monitor.memory.wake_depth = 0
    monitor.update()
    return approval


def _open(fleet: Fleet) -> list[tuple[str, Ask]]:
    asks = [(key, ask) for key, monitor in fleet.monitors.items() for ask in monitor.approvals.open]
    return sorted(asks, key=lambda each: each[1].requested_at)


def _find(fleet: Fleet, target: str) -> tuple[str, Ask]:
    for session_id, ask in _open(fleet):
        if ask.id == target:
            return session_id, ask
    try:
        record = fleet.registry.find(target)
    except GraithError:
        hint = "it may have been answered; `gr approvals` lists what waits"
        raise GraithError(
            "not_found", f"{target!r} is no session, and no approval that waits", hint
        ) from None
    match fleet.monitor(record.id).approvals.open:
        case [ask]:
            return record.id, ask
        case []:
            raise GraithError("not_found", f"{record.name} is not waiting for an approval")
        case asks:
            hint = f"give one of their ids: {', '.join(ask.id for ask in asks)}"
            raise GraithError("ambiguous", f"{record.name} is waiting for {len(asks)} approvals", hint)


def _view(fleet: Fleet, session_id: str, ask: Ask) -> Approval:
    name = fleet.registry.records[session_id].name
    return Approval(ask.id, session_id, name, ask.tool, ask.detail, ask.requested_at, ask.change)
