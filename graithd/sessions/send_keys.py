"""Keys that graith presses for somebody: `gr type`, `gr interrupt`, and the line that announces messages."""

import asyncio
import re
import termios
import time
import tty
from collections.abc import Callable

from graithd.agents.activity import AT_PROMPT
from graithd.keeper.link import Child
from graithd.sessions.restart import wake
from graithd.state.agent_status.monitor import Monitor
from graithd.state.fleet import Fleet
from graithd.state.records import Record
from graithd.terminal.console import Console
from graithd.terminal.pty import Pty
from protocol.errors import GraithError
from protocol.messages.terminal import MAX_TYPED, TypeText
from protocol.text import inert_block

START_TIME = 30.0
INTERRUPT_TIME = 5.0
ECHO_TIME = 5.0
SUBMIT_PAUSE = 0.3  # Agents take a CR that comes sooner for a part of the text before it.
HARMLESS_COMMANDS = "/clear", "/compact"

_IN_BOX = 'it is in the input box, and `gr type NAME ""` presses Enter'
_SPOILS_ENTER = re.compile(r"(?:\\|(?<!\S)[@$]\S*)\Z")  # It would begin a new line, or pick a completion.


async def type_text(fleet: Fleet, record: Record, request: TypeText, caller: str | None) -> None:
    if len(request.text.encode()) > MAX_TYPED:
        raise GraithError("too_large", "the text is over the limit of 1 MiB")
    depth = wake_depth(fleet, caller)
    if caller:
        check_wake_depth(fleet, record, depth)
    insisting = not caller and (request.force or not request.submit)
    if not insisting:
        check_within_budget(fleet, record)
    await wake(fleet, record)
    monitor, pty = fleet.monitor(record.id), _pty(fleet, record)
    if request.prose and monitor.traits.is_shell:
        raise GraithError("invalid", f"{record.name} is a shell, which would run this as commands")
    if caller and monitor.traits.adapter:
        _check_is_prompt(record, request)
    way_on = "only the person can answer it" if caller else "answer it, or pass --force"

    def check() -> None:
        if not insisting and monitor.dialog_open:
            raise GraithError("dialog_open", f"{record.name} has a dialog open", way_on)

    if monitor.traits.rules and not insisting:
        # What is typed at an agent that is still starting is lost, or never submitted.
        age = time.time() - fleet.launches[record.id].child.started
        adapter = monitor.traits.adapter
        patience = max(START_TIME - age, 2 * adapter.warm_up) if adapter else START_TIME / 6 - age
        await _until(lambda: monitor.takes_input or not _is_current(fleet, record, pty), patience)
        check()
        screen = fleet.console(record.id).screen
        if adapter and not monitor.takes_input and (screen.mode(2004) or not any(screen.text())):
            hint = "it may be starting, or have a dialog open; see `gr logs --screen`, or pass --force"
            raise GraithError("state_unknown", f"graith cannot see the prompt of {record.name}", hint)
    elif record.began_setup and (launch := fleet.launches.get(record.id)):
        # Text that waited for the setup comes at once, and a program that sets up its terminal discards it.
        child = launch.child
        await _until(
            lambda: not _is_current(fleet, record, pty) or _shows_life(fleet.console(record.id), child),
            START_TIME / 6 - (time.time() - child.started),
        )
    async with monitor.driving:
        if not insisting:
            _check_box_is_free(monitor, record, request.text, caller)
        await submit(fleet, record, request.text, check, request.submit)
    monitor.memory.wake_depth = depth


def _shows_life(console: Console, child: Child) -> bool:
    """Whether a new process has printed something, or has taken its terminal out of line mode."""
    try:
        is_in_line_mode = termios.tcgetattr(child.fd)[tty.LFLAG] & termios.ICANON
    except termios.error:
        return True  # It has ended, so there is nothing to wait for.
    return not is_in_line_mode or (console.last_output_at or 0) > child.started


def _check_is_prompt(record: Record, request: TypeText) -> None:
    """Keys and commands can switch an agent's approvals off, or run a command without one."""
    words = request.text.split()
    commanding = words and words[0].startswith(("!", "/")) and words[0] not in HARMLESS_COMMANDS
    if commanding or not request.submit or inert_block(request.text) != request.text:
        hint = "it cannot press keys, or begin with ! or /"
        raise GraithError("forbidden", f"a session can only submit a prompt to {record.name}", hint)


def _check_box_is_free(monitor: Monitor, record: Record, text: str, caller: str | None) -> None:
    monitor.look()
    hint = "try again later" if caller else "send or clear it, or pass --force"
    if monitor.memory.seen.typed_by_person and monitor.status != "unknown" and monitor.has_draft:
        raise GraithError("draft", f"the person has unsent text in {record.name}", hint)
    if text and _text_in_box(monitor):
        raise GraithError("draft", f"the input box of {record.name} holds unsent text", hint)


async def submit(
    fleet: Fleet, record: Record, text: str, check: Callable[[], None], enter: bool = True
) -> None:
    monitor, pty = fleet.monitor(record.id), _pty(fleet, record)
    console, adapter = fleet.console(record.id), monitor.traits.adapter
    bracketed, before = console.screen.mode(2004), console.screen.text() if adapter else []

    if adapter and enter and _SPOILS_ENTER.search(text[-4096:]):
        text += " "
    written = False

    async def pause() -> None:
        nonlocal written
        written = bool(text)
        if text and adapter:  # One that is busy would read the text and the Enter together.
            await _until(lambda: console.screen.text() != before, ECHO_TIME)
        await asyncio.sleep(SUBMIT_PAUSE if text and bracketed else 0)

    # If a dialog opens this very moment, the letters of a paste are not taken for its hotkeys.
    paste = enter and bracketed and bool("\n" in text or (text and adapter))
    try:
        await pty.input.type(text, enter, paste, pause, check)
    except GraithError as error:
        if written and error.code == "dialog_open":
            cause = f"{record.name} opened a dialog before it had taken the text"
            raise GraithError(error.code, cause, f"once that is answered, {_IN_BOX}") from None
        raise
    monitor.on_keys(b"\r" if enter else text.encode(), by_person=False)
    if enter and text and monitor.status in AT_PROMPT:
        monitor.expect_turn(5 if adapter and not text.startswith("/") else 1)
        if adapter and not await _until(lambda: not _text_in_box(monitor), ECHO_TIME):
            raise GraithError("not_submitted", f"{record.name} has not taken the text", _IN_BOX)


def wake_depth(fleet: Fleet, caller: str | None) -> int:
    """How many agents in a row will have woken one another, if `caller` wakes one."""
    return fleet.monitor(caller).memory.wake_depth + 1 if caller else 0


def check_within_budget(fleet: Fleet, record: Record) -> None:
    if fleet.over_budget(record):
        raise GraithError(
            "over_budget", f"{record.name} has spent its budget", "`gr cost --budget` raises it"
        )


def check_wake_depth(fleet: Fleet, record: Record, depth: int) -> None:
    if depth > (limit := fleet.settings.config.messages.max_wakes) and fleet.monitor(record.id).tells_state:
        cause = f"agents have woken one another {limit} times in a row, with no word from the person"
        raise GraithError("too_many_wakes", cause, "see messages.max_wakes")


async def interrupt(fleet: Fleet, record: Record, caller: str | None = None) -> None:
    """End the turn. An agent at its prompt gets no keys: they would clear a draft, or open a menu."""
    monitor, pty = fleet.monitor(record.id), _pty(fleet, record)
    adapter = monitor.traits.adapter

    def has_stopped() -> bool:
        return monitor.status in AT_PROMPT or not _is_current(fleet, record, pty)

    async def press_keys() -> bool:
        for keys in adapter.interrupt_keys if adapter else (b"\x03",):
            if caller and monitor.dialog_open:
                hint = "only the person can answer it"
                raise GraithError("dialog_open", f"{record.name} has a dialog open", hint)
            pty.input.write(keys)
            monitor.on_keys(keys, by_person=False)
            if not monitor.tells_state or await _until(has_stopped, 0.3):
                break
        return not adapter or await _until(has_stopped, INTERRUPT_TIME)

    async with monitor.driving:  # Two at once would clear the box twice, which quits some agents.
        await _until(lambda: not monitor.expecting, INTERRUPT_TIME)
        if has_stopped():
            return
        had_draft = monitor.memory.seen.typed
        if not (await press_keys() or await press_keys()):  # The first may only have begun a queued prompt.
            raise GraithError("stuck", f"{record.name} has not stopped working", "`gr stop` ends it")
        if (
            adapter
            and adapter.clear_keys
            and not had_draft
            and await _until(lambda: _text_in_box(monitor), 0.5)
        ):
            pty.input.write(adapter.clear_keys)
            await _until(lambda: not monitor.has_draft, 1)


def _text_in_box(monitor: Monitor) -> bool:
    at_prompt = monitor.match and monitor.match.rule.state == "ready"
    return bool(at_prompt and monitor.has_draft and not monitor.memory.seen.typed)


def _pty(fleet: Fleet, record: Record) -> Pty:
    if not (pty := fleet.console(record.id).pty):
        if record.status == "creating":
            raise GraithError(
                "not_started", f"the agent of {record.name} has not started yet", "`gr wait` waits for it"
            )
        raise GraithError("not_running", f"{record.name} is not running", "`gr restart` starts it")
    return pty


def _is_current(fleet: Fleet, record: Record, pty: Pty) -> bool:
    return fleet.console(record.id).pty is pty


async def _until(condition: Callable[[], bool], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.02)
    return True
