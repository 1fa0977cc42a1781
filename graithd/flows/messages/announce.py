"""Tells an agent that it has messages, at a moment when that cannot answer a dialog or spoil a draft.

The `depth` of a message is the number of agents in a row that have woken one another, which `max_wakes`
limits.
"""

import asyncio
import contextlib

from graithd.agents.activity import AT_PROMPT
from graithd.sessions.command_line import traits_of
from graithd.sessions.restart import wake
from graithd.sessions.send_keys import check_wake_depth, check_within_budget
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.session_view import inbox_of
from protocol.errors import GraithError

# The text is fixed, so that no sender can choose what is typed.
ANNOUNCEMENT = "[graith] You have new messages. Read them with: gr msg inbox"
RETRY_PAUSE = 0.5  # This applies while only a draft, or somebody's typing, is in the way.


async def announce(session: LiveSession, depth: int) -> bool:
    """Tell an agent that it has messages, resuming it if it is asleep, and return whether it was told now.

    If it was not, `announce_waiting` tells it later, or an `undelivered` event tells the person. `depth` is
    the number of agents in a row that have woken one another, which `max_wakes` limits.
    """
    if not session.is_stored:  # It was purged while the message was being stored.
        return False
    record = session.record
    monitor = session.monitor
    activity = monitor.activity
    try:
        check_wake_depth(session, depth)
        activity.mail_depth = depth if activity.mail_depth is None else min(depth, activity.mail_depth)
        monitor.save()
        session.changed()  # This has `announce_waiting` try again.
        check_within_budget(session)
        await wake(session)
    except GraithError as error:
        session.emit("undelivered", f"has a message, and was not woken: {error.message}")
        return False
    if await try_announce(session):
        return True
    if record.status == "creating" and traits_of(session).rules:
        return False  # The agent is told at its first prompt.
    running = bool(session.launch)
    starting = running and monitor.traits.adapter and not activity.seen.first_turn_at
    cannot_tell = monitor.traits.is_shell or (monitor.status == "unknown" and not starting)
    inbox = inbox_of(record.id)
    if cannot_tell and session.services.messages.cursor(record.id, inbox) >= activity.reported_seq:
        activity.reported_seq = session.services.messages.last_seq(inbox)
        monitor.save()
        cause = "graith cannot tell it safely" if running else "it is not running"
        session.emit("undelivered", f"has a message, and {cause}")
    return False


async def announce_waiting(fleet: Fleet) -> None:
    """Tell agents of their messages once they reach an empty prompt, for as long as the daemon runs."""
    with fleet.registry.subscribe() as changes:
        due = {session.id for session in fleet.running()}
        while True:
            ready = [each for key in due if (each := fleet.sessions.get(key)) and _is_ready_for_mail(each)]
            due = {session.id for session in ready}
            await asyncio.gather(*map(try_announce, ready))
            with contextlib.suppress(TimeoutError):
                due |= await asyncio.wait_for(changes.take(), RETRY_PAUSE if due else None)


def _is_ready_for_mail(session: LiveSession) -> bool:
    """Whether the agent is at its prompt, and has messages that it has not been told of."""
    if not session.launch:
        return False
    return session.monitor.activity.mail_depth is not None and session.monitor.status in AT_PROMPT


async def try_announce(session: LiveSession) -> bool:
    """Tell an agent of the messages that it has not been told of, if that is safe now. Return whether it was.

    `ANNOUNCEMENT` is typed at its prompt, unless it is an agent that asks for its messages itself.
    """
    record = session.record
    monitor = session.monitor
    activity, depth = monitor.activity, monitor.activity.mail_depth
    if not session.services.messages.unread(record.id, inbox_of(record.id)):
        activity.mail_depth = None
        monitor.save()
    if depth is None or activity.mail_depth is None or session.is_over_budget:
        return False
    if monitor.traits.adapter and monitor.traits.adapter.takes_mail:
        return _wake_mail_waiter(session, depth)

    def mark_announced() -> None:
        activity.mail_depth, activity.wake_depth = None, depth
        monitor.save()

    try:
        return await session.input.submit_if_free(ANNOUNCEMENT, mark_announced)
    except GraithError as error:
        session.emit("undelivered", f"has a message, and was not woken: {error.message}")
        return False


async def wait_for_messages(session: LiveSession) -> None:
    """Wait until a session has new messages, for an agent that asks the daemon and is not told by typing."""
    session.mail_waiter = waiter = asyncio.Future[None]()
    await try_announce(session)
    await waiter


def _wake_mail_waiter(session: LiveSession, depth: int) -> bool:
    """End an agent's `wait_for_messages`, and return whether it will read its messages at once.

    The messages are stored as announced. An agent that is working reads them before its next step.
    """
    monitor = session.monitor
    if not session.mail_waiter or session.mail_waiter.done():
        return False
    session.mail_waiter.set_result(None)
    monitor.activity.mail_depth, monitor.activity.wake_depth = None, depth
    monitor.save()
    if idle := monitor.status in AT_PROMPT:
        monitor.expect_turn(5)
    return idle
