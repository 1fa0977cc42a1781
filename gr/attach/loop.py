"""The main loop of an attach, which sends keys to the daemon and output to the terminal."""

import contextlib
import os
import select
import shlex
import signal
import time
from collections import deque
from collections.abc import Iterator

from gr.attach.actions import PrefixActions
from gr.attach.connection import AttachConnection
from gr.client.connector import Connector, host_of
from gr.terminal.key_parser import ColorReport, CursorReport, KeyParser, ParsedInput, PrefixCommand
from gr.terminal.terminal import UserTerminal
from protocol.client import Client
from protocol.messages.terminal import Ended, Resize, SetColors

CURSOR_TIMEOUT = 0.25
TYPING_WINDOW = 1.0  # The user counts as still typing for this many seconds after a printable key.
RECONNECT_POLL = 0.02


def attach(connector: Connector, client: Client, terminal: UserTerminal, session: str) -> str:
    """Attach the terminal to a session until the user detaches or the session ends.

    Return the line to print afterwards, such as "[detached from fix]".
    """
    with (
        contextlib.closing(AttachConnection(connector, client, terminal)) as connection,
        _resize_pipe() as resized,
    ):
        connection.open(f"{connector.host}:{session}" if connector.host and not host_of(session) else session)
        terminal.enter()
        _AttachLoop(connection, terminal, PrefixActions(connector.local, connection, terminal), resized).run()
        ended, name = connection.ended, connection.attached.session.name
        connection.detach()
    keep_screen = bool(ended and ended.reason == "exited")
    if keep_screen and connection.attached.bar == "top":
        terminal.show(b"\x1b7\x1b[?6l\x1b[H\x1b[0m\x1b[2K\x1b8")
    terminal.leave(keep_screen)
    return f"[{_exit_message(name, ended)}]"


def _exit_message(name: str, ended: Ended | None) -> str:
    match ended:
        case None:
            return f"detached from {name}"
        case Ended("deleted"):
            return f"{name} was deleted; `gr restore {shlex.quote(name)}` brings it back"
        case Ended("daemon_stopped"):
            flag = f" --host {host}" if (host := host_of(name)) else ""
            return f"the daemon stopped; `gr{flag} restart --all` resumes the sessions"
    code = "" if ended.exit_code is None else f" with code {ended.exit_code}"
    return f"{name} exited{code}; `gr restart {shlex.quote(name)}` resumes it"


@contextlib.contextmanager
def _resize_pipe() -> Iterator[int]:
    """Yield a file descriptor that becomes readable when the terminal is resized."""
    readable, writable = os.pipe()
    previous = signal.signal(signal.SIGWINCH, lambda *_: os.write(writable, b"."))
    try:
        yield readable
    finally:
        signal.signal(signal.SIGWINCH, previous)
        os.close(readable)
        os.close(writable)


class _AttachLoop:
    def __init__(
        self, connection: AttachConnection, terminal: UserTerminal, actions: PrefixActions, resized: int
    ) -> None:
        self._connection = connection
        self._terminal = terminal
        self._actions = actions
        self._resized = resized
        self._keys = KeyParser(connection.attached.keybindings)
        self._detached = False
        self._typed_text_at = -TYPING_WINDOW
        self._keys_deadline: float | None = None
        self._cursor_deadline: float | None = None

    def run(self) -> None:
        connection = self._connection
        self._resume_input()
        while not (self._detached or self._has_ended()):
            # This uses `select`, since kqueue and poll refuse a terminal on macOS.
            daemon = [connection.client.fileno()] if connection.client else []
            ready = select.select([0, self._resized, *daemon], [], [], self._select_timeout())[0]
            if daemon and daemon[0] in ready:
                connection.receive(read=True)
            if self._resized in ready:
                os.read(self._resized, 4096)
                self._ask_cursor()
            if 0 in ready:
                typed = os.read(0, 1 << 16)
                self._detached = not typed
                self._feed(typed)
            if self._keys_deadline or self._cursor_deadline:
                self._handle_timeouts()
            if not (connection.client or connection.ended or self._detached):
                connection.try_to_reconnect()

    def _has_ended(self) -> bool:
        """Whether the attach is over.

        If the agent has exited, the user is first offered a restart or switch.
        """
        if (ended := self._connection.ended) and ended.reason == "exited":
            self._actions.show_exit_screen(
                ended, while_typing=time.monotonic() - self._typed_text_at < TYPING_WINDOW
            )
            if self._connection.ended is not ended:
                self._resume_input()
                return self._has_ended()  # The agent that is attached next may have exited too.
        return bool(self._connection.ended)

    def _resume_input(self) -> None:
        """Reload the key bindings, and handle the output and keys that piled up while the loop was paused.

        They pile up before the loop starts, and during a prefix key's action.
        """
        self._keys.bind(self._connection.attached.keybindings)
        if self._connection.client:
            self._connection.receive(read=False)
        typed_ahead, self._terminal.typed_ahead = self._terminal.typed_ahead, b""
        self._feed(typed_ahead)

    def _select_timeout(self) -> float | None:
        if not self._connection.client:
            return RECONNECT_POLL
        if not (self._keys_deadline or self._cursor_deadline):
            return None
        return max(
            0, min(due for due in (self._keys_deadline, self._cursor_deadline) if due) - time.monotonic()
        )

    def _handle_timeouts(self) -> None:
        if self._keys_deadline and time.monotonic() >= self._keys_deadline:
            self._keys_deadline = None
            self._dispatch(self._keys.expire())
        if self._cursor_deadline and time.monotonic() >= self._cursor_deadline:
            self._resize(None)

    def _feed(self, typed: bytes) -> None:
        if typed:
            self._dispatch(self._keys.feed(typed))
            timeout = self._keys.timeout
            self._keys_deadline = timeout and time.monotonic() + timeout

    def _dispatch(self, events: list[ParsedInput]) -> None:
        queue = deque(events)
        while queue:
            match event := queue.popleft():
                case bytes():
                    self._connection.send(event)
                    is_text = event[-1:] >= b" " and b"\x1b" not in event
                    self._typed_text_at = time.monotonic() if is_text else -TYPING_WINDOW
                case PrefixCommand("detach"):
                    self._detached = True
                    return
                case PrefixCommand():
                    if self._actions.opens_overlay(event.action):
                        self._terminal.typed_ahead = self._keys.unparse(queue)
                        queue.clear()
                    self._actions.perform(event.action)
                    self._resume_input()
                    if self._detached:
                        return
                case CursorReport():
                    self._resize(event.row)
                case ColorReport():
                    self._terminal.record_color(event)
                    if event.slot == "background":  # The background is the last colour that is queried.
                        self._connection.send(SetColors(self._terminal.colors))

    def _ask_cursor(self) -> None:
        """Ask the terminal where its cursor is after a resize. The answer is sent on with the new size.

        Where the terminal's own reflow has left the cursor tells the daemon how many rows have scrolled off.
        """
        if not self._cursor_deadline:
            self._cursor_deadline = time.monotonic() + CURSOR_TIMEOUT
            self._keys.expecting_cursor = True
            self._terminal.show(b"\x1b[6n")

    def _resize(self, cursor_row: int | None) -> None:
        self._cursor_deadline = None
        self._connection.send(Resize(self._terminal.size, cursor_row))
