"""Tells an agent that it has messages, once that can neither answer a dialog nor spoil a draft."""

import asyncio

from graithd.agents.activity import AT_PROMPT
from graithd.sessions.command_line import traits_of
from graithd.sessions.restart import wake
from graithd.sessions.send_keys import check_wake_depth, check_within_budget, submit
from graithd.state.agent_status.monitor import Monitor
from graithd.state.fleet import Fleet
from graithd.state.records import Record
from graithd.state.session_view import inbox_of
from protocol.errors import GraithError

# Fixed, so that no sender chooses what is typed.
LINE = "[graith] You have new messages. Read them with: gr msg inbox"


async def announce(fleet: Fleet, record: Record, depth: int) -> bool:
    """Whether the line was typed now. If it was not, `deliver` types it later, or the person is told."""
    monitor = fleet.monitor(record.id)
    memory = monitor.memory
    try:
        check_wake_depth(fleet, record, depth)
        memory.mail_depth = depth if memory.mail_depth is None else min(depth, memory.mail_depth)
        monitor.save()
        fleet.registry.changed(record.id)  # For the couriers, who try again.
        check_within_budget(fleet, record)
        await wake(fleet, record)
    except GraithError as error:
        fleet.journal.emit(record.id, "undelivered", f"has a message, and was not woken: {error.message}")
        return False
    if await deliver(fleet, record):
        return True
    if record.status == "creating" and traits_of(fleet, record).rules:
        return False  # It is told at its first prompt.
    running = record.id in fleet.launches
    starting = running and monitor.traits.adapter and not memory.seen.first_turn_at
    blind = monitor.traits.is_shell or (monitor.status == "unknown" and not starting)
    inbox = inbox_of(record.id)
    if blind and fleet.messages.cursor(record.id, inbox) >= memory.reported_seq:
        memory.reported_seq = fleet.messages.last_seq(inbox)
        monitor.save()
        cause = "graith cannot tell it safely" if running else "it is not running"
        fleet.journal.emit(record.id, "undelivered", f"has a message, and {cause}")
    return False


async def deliver(fleet: Fleet, record: Record) -> bool:
    monitor = fleet.monitor(record.id)
    memory, depth = monitor.memory, monitor.memory.mail_depth
    if not fleet.messages.unread(record.id, inbox_of(record.id)):
        memory.mail_depth = None
        monitor.save()
    if depth is None or memory.mail_depth is None or fleet.over_budget(record):
        return False
    if monitor.traits.adapter and monitor.traits.adapter.takes_mail:
        return _ring(monitor, depth)
    pty = fleet.console(record.id).pty
    if not pty or pty.input.busy or monitor.driving.locked() or not monitor.at_empty_prompt:
        return False

    def check() -> None:
        if monitor.dialog_open:
            raise GraithError("dialog_open", "a dialog opened")

    memory.mail_depth, memory.wake_depth = None, depth
    monitor.save()
    try:
        async with monitor.driving:
            await submit(fleet, record, LINE, check)
    except GraithError as error:
        fleet.journal.emit(record.id, "undelivered", f"has a message, and was not woken: {error.message}")
        return False
    return True


async def await_mail(fleet: Fleet, record: Record) -> None:
    monitor = fleet.monitor(record.id)
    monitor.mail_bell = bell = asyncio.Future[None]()
    await deliver(fleet, record)
    await bell


def _ring(monitor: Monitor, depth: int) -> bool:
    """Whether the agent reads them now. One that is working reads them before its next step."""
    if not monitor.mail_bell or monitor.mail_bell.done():
        return False
    monitor.mail_bell.set_result(None)
    monitor.memory.mail_depth, monitor.memory.wake_depth = None, depth
    monitor.save()
    if idle := monitor.status in AT_PROMPT:
        monitor.expect_turn(5)
    return idle
