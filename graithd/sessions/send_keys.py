"""Handles `gr type`, and holds the limits on waking an agent. `LiveSession.input` presses the keys."""

from graithd.sessions.restart import wake
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from protocol.errors import GraithError
from protocol.messages.terminal import MAX_TYPED, TypeText


async def type_text(session: LiveSession, request: TypeText, depth: int) -> None:
    """Type into a session for `gr type`, and wake its agent first if it is asleep.

    `depth` is 0 if the person asks. If an agent asks, it counts the agents that have woken one another in a
    row (see `wake_depth`).
    """
    if len(request.text.encode()) > MAX_TYPED:
        raise GraithError("too_large", "the text is over the limit of 1 MiB")
    by_session = depth > 0
    if by_session:
        check_wake_depth(session, depth)
    force = not by_session and (request.force or not request.submit)
    if not force:
        check_within_budget(session)
    await wake(session)
    await session.input.submit(
        request.text, enter=request.submit, by_session=by_session, force=force, is_prose=request.prose
    )
    session.monitor.activity.wake_depth = depth


def wake_depth(fleet: Fleet, caller: str | None) -> int:
    """Return the length of the chain of agents waking one another, if the session `caller` now wakes another.

    The result is 0 if `caller` is None, which stands for the person.
    """
    if not caller:
        return 0
    session = fleet.sessions.get(caller)
    return session.monitor.activity.wake_depth + 1 if session else 1


def check_within_budget(session: LiveSession) -> None:
    if payer := next((each for each in session.lineage if each.has_spent_budget), None):
        cause = f"{payer.name} has spent its budget"
        if payer is not session:
            cause += f", which also covers {session.name}"
        hint = f"`gr cost {payer.name} --budget` raises it"
        if payer.record.deleted_at:
            hint = f"{payer.name} is deleted, so run `gr restore {payer.name}`, and then {hint}"
        raise GraithError("over_budget", cause, hint)


def check_wake_depth(session: LiveSession, depth: int) -> None:
    """Refuse to wake an agent once agents have woken one another `messages.max_wakes` times in a row."""
    if depth > (limit := session.config.messages.max_wakes) and session.monitor.tells_state:
        cause = f"agents have woken one another {limit} times in a row, with no word from the person"
        raise GraithError("too_many_wakes", cause, "see messages.max_wakes")
