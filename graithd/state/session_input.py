"""Presses keys in a session, with the checks that keep graith from answering a dialog or spoiling a draft."""

import asyncio
import re
import termios
import time
import tty
from collections.abc import Callable

from graithd.agents.activity import AT_PROMPT
from graithd.keeper.link import AgentProcess
from graithd.state.agent_status.approvals import PendingApproval
from graithd.state.agent_status.monitor import Monitor
from graithd.state.session_context import SessionContext
from graithd.terminal.console import Console
from graithd.terminal.pty import Pty
from graithd.terminal.viewers import Viewer
from protocol.errors import GraithError
from protocol.text import inert_block

START_TIMEOUT = 30.0
INTERRUPT_TIMEOUT = 5.0
ECHO_TIMEOUT = 5.0
SUBMIT_PAUSE = 0.3  # An agent treats an Enter that comes sooner as a part of the pasted text.
HARMLESS_COMMANDS = "/clear", "/compact"
_IN_BOX_HINT = 'it is in the input box, and `gr type NAME ""` presses Enter'
_PERSON_ONLY_HINT = "only the person can answer it"
# After text that ends like this, Enter would begin a new line or pick a completion.
_SPOILS_ENTER = re.compile(r"(?:\\|(?<!\S)[@$]\S*)\Z")


class SessionInput:
    """The only way to press keys in one session.

    In its methods, `by_session` means that the keys come from an agent, and not from the person.
    """

    def __init__(
        self,
        session: SessionContext,
        console: Console,
        monitor: Monitor,
        child: Callable[[], AgentProcess | None],
    ) -> None:
        self._session = session
        self._console = console
        self._monitor = monitor
        self._child = child
        self._pressing = asyncio.Lock()  # This is held while graith presses keys and sees what they did.

    @property
    def is_free(self) -> bool:
        """Whether the agent is known to be at an empty prompt, and nobody is typing there."""
        pty = self._console.pty
        return bool(pty and not (pty.input.busy or self._pressing.locked()) and self._monitor.at_empty_prompt)

    async def submit(
        self, text: str, *, enter: bool, by_session: bool, force: bool, is_prose: bool = False
    ) -> None:
        """Type text once the agent can take it, and raise if a dialog or a draft is in the way.

        `force` skips those checks, unless the text comes from an agent (`by_session`). With `is_prose`, a
        session that runs a shell is refused, since it would run the text as commands.
        """
        pty, traits, force = self._pty(), self._monitor.traits, force and not by_session
        if dialog := self._console.dialog:
            if not force:
                hint = _PERSON_ONLY_HINT if by_session else "answer it, or pass --force"
                raise GraithError("dialog_open", f"{self._session.name} has a dialog open", hint)
            dialog.press(text.encode() + (b"\r" if enter else b""))
            return
        if is_prose and traits.is_shell:
            raise GraithError("invalid", f"{self._session.name} is a shell, which would run this as commands")
        if by_session and traits.adapter:
            self._check_is_prompt(text, enter)

        def check() -> None:
            if not force:
                self._check_no_dialog(_PERSON_ONLY_HINT if by_session else "answer it, or pass --force")

        if traits.rules and not force:
            await self._wait_for_prompt(pty, check)
        elif self._session.record.began_setup:
            await self._wait_for_program(pty)
        async with self._pressing:
            if not force:
                self._check_box_is_free(text, by_session)
            await self._type(text, enter, check)

    async def submit_if_free(self, text: str, before_typing: Callable[[], None]) -> bool:
        """Type `text` and Enter if the agent is at an empty prompt now, and return whether that was done."""
        if not self.is_free:
            return False

        def check() -> None:
            if self._monitor.dialog_open:
                raise GraithError("dialog_open", "a dialog opened")

        before_typing()
        async with self._pressing:
            await self._type(text, True, check)
        return True

    async def interrupt(self, by_session: bool = False) -> None:
        """Press the keys that end the agent's turn, and clear any prompt that it puts back in its box.

        An agent that is at its prompt gets no keys, since they would clear a draft or open a menu.
        """
        monitor, pty = self._monitor, self._pty()
        adapter = monitor.traits.adapter

        def has_stopped() -> bool:
            return monitor.status in AT_PROMPT or self._console.pty is not pty

        async def press_keys() -> bool:
            for keys in adapter.interrupt_keys if adapter else (b"\x03",):
                if by_session:
                    self._check_no_dialog(_PERSON_ONLY_HINT)
                pty.input.write(keys)
                monitor.on_keys(keys, by_person=False)
                if not monitor.tells_state or await _until(has_stopped, 0.3):
                    break
            return not adapter or await _until(has_stopped, INTERRUPT_TIMEOUT)

        # Two interrupts at once would clear the box twice, which quits some agents.
        async with self._pressing:
            await _until(lambda: not monitor.expects_turn, INTERRUPT_TIMEOUT)
            if has_stopped():
                return
            had_draft = monitor.activity.seen.typed
            # The first press may only have begun a queued prompt.
            if not (await press_keys() or await press_keys()):
                cause = f"{self._session.name} has not stopped working"
                raise GraithError("stuck", cause, "`gr stop` ends it")
            if adapter and adapter.clear_keys and not had_draft and await _until(self._has_text_in_box, 0.5):
                pty.input.write(adapter.clear_keys)
                await _until(lambda: not monitor.has_draft, 1)

    def answer(self, ask: PendingApproval, allow: bool) -> bool:
        """Press the keys that give the person's answer to a dialog. Return False if that is not safe."""
        monitor = self._monitor
        monitor.read_screen()
        rule, pty = monitor.match and monitor.match.rule, self._console.pty
        keys = rule and rule.state == "approval" and (rule.allow_keys if allow else rule.deny_keys)
        # With several approvals open, there is no telling which one the dialog is about.
        if not (keys and pty and monitor.approvals.open == [ask]):
            return False
        pty.input.write(keys.encode())
        return True

    def forward(self, viewer: Viewer, keys: bytes, by_session: bool) -> None:
        """Pass an attached terminal's keys to the agent.

        If they come from another agent (`by_session`) and a dialog is open, they are dropped.
        """
        if by_session and self._monitor.dialog_open:
            self._console.viewer_group.flash("only the person can answer this dialog")
        else:
            self._console.type_keys(viewer, keys)

    def _pty(self) -> Pty:
        if pty := self._console.pty:
            return pty
        name = self._session.name
        if self._session.record.status == "creating":
            cause = f"the agent of {name} has not started yet"
            raise GraithError("not_started", cause, "`gr wait` waits for it")
        raise GraithError("not_running", f"{name} is not running", "`gr restart` starts it")

    def _check_no_dialog(self, hint: str) -> None:
        if self._monitor.dialog_open:
            raise GraithError("dialog_open", f"{self._session.name} has a dialog open", hint)

    def _check_is_prompt(self, text: str, enter: bool) -> None:
        """Raise `forbidden` unless the text that one agent types into another is a plain prompt.

        Raw keys, and commands that begin with `!` or `/`, can switch approvals off or run code unasked.
        """
        words = text.split()
        is_command = words and words[0].startswith(("!", "/")) and words[0] not in HARMLESS_COMMANDS
        if is_command or not enter or inert_block(text) != text:
            cause = f"a session can only submit a prompt to {self._session.name}"
            raise GraithError("forbidden", cause, "it cannot press keys, or begin with ! or /")

    def _check_box_is_free(self, text: str, by_session: bool) -> None:
        monitor, name = self._monitor, self._session.name
        monitor.read_screen()
        hint = "try again later" if by_session else "send or clear it, or pass --force"
        if monitor.activity.seen.typed_by_person and monitor.status != "unknown" and monitor.has_draft:
            raise GraithError("draft", f"the person has unsent text in {name}", hint)
        if text and self._has_text_in_box():
            raise GraithError("draft", f"the input box of {name} holds unsent text", hint)

    def _has_text_in_box(self) -> bool:
        """Whether the input box shows text although no key has been pressed since the last Enter."""
        monitor = self._monitor
        at_prompt = monitor.match and monitor.match.rule.state == "ready"
        return bool(at_prompt and monitor.has_draft and not monitor.activity.seen.typed)

    async def _wait_for_prompt(self, pty: Pty, check: Callable[[], None]) -> None:
        """Wait for an agent to get past its start. Text that comes sooner is lost, or never submitted."""
        monitor, child = self._monitor, self._child()
        assert child
        age, adapter = time.time() - child.started, monitor.traits.adapter
        timeout = max(START_TIMEOUT - age, 2 * adapter.warm_up) if adapter else START_TIMEOUT / 6 - age
        await _until(lambda: monitor.takes_input or self._console.pty is not pty, timeout)
        check()
        screen = self._console.screen
        if adapter and not monitor.takes_input and (screen.mode(2004) or not any(screen.text())):
            hint = "it may be starting, or have a dialog open; see `gr logs --screen`, or pass --force"
            raise GraithError("state_unknown", f"graith cannot see the prompt of {self._session.name}", hint)

    async def _wait_for_program(self, pty: Pty) -> None:
        """Wait for a new process to print something, or to take its terminal out of line mode.

        Text that was held back during the repository's `setup` would otherwise arrive as the program starts,
        and a program discards pending input when it configures its terminal.
        """
        if not (child := self._child()):
            return

        def is_ready() -> bool:
            if self._console.pty is not pty:
                return True
            try:
                is_in_line_mode = termios.tcgetattr(child.fd)[tty.LFLAG] & termios.ICANON
            except termios.error:
                return True  # The process has ended, so there is nothing to wait for.
            return not is_in_line_mode or (self._console.last_output_at or 0) > child.started

        await _until(is_ready, START_TIMEOUT / 6 - (time.time() - child.started))

    async def _type(self, text: str, enter: bool, check: Callable[[], None]) -> None:
        """Type `text`, and then Enter if `enter` is set. `check` runs before each, and raises to prevent it.

        This raises `not_submitted` if the text is still in the agent's input box after the Enter.
        """
        monitor, console, pty = self._monitor, self._console, self._pty()
        adapter = monitor.traits.adapter
        bracketed, before = console.screen.mode(2004), console.screen.text() if adapter else []
        if adapter and enter and _SPOILS_ENTER.search(text[-4096:]):
            text += " "
        written = False

        async def pause() -> None:
            nonlocal written
            written = bool(text)
            if text and adapter:  # A busy agent would read the text and the Enter together.
                await _until(lambda: console.screen.text() != before, ECHO_TIMEOUT)
            await asyncio.sleep(SUBMIT_PAUSE if text and bracketed else 0)

        # If a dialog opens this very moment, the letters of a paste are not taken for its hotkeys.
        paste = enter and bracketed and bool("\n" in text or (text and adapter))
        try:
            await pty.input.type(text, enter, paste, pause, check)
        except GraithError as error:
            if written and error.code == "dialog_open":
                cause = f"{self._session.name} opened a dialog before it had taken the text"
                raise GraithError(error.code, cause, f"once that is answered, {_IN_BOX_HINT}") from None
            raise
        monitor.on_keys(b"\r" if enter else text.encode(), by_person=False)
        if enter and text and monitor.status in AT_PROMPT:
            monitor.expect_turn(5 if adapter and not text.startswith("/") else 1)
            if adapter and not await _until(lambda: not self._has_text_in_box(), ECHO_TIMEOUT):
                raise GraithError(
                    "not_submitted", f"{self._session.name} has not taken the text", _IN_BOX_HINT
                )


async def _until(condition: Callable[[], bool], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.02)
    return True
