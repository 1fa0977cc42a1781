"""The loop of an attach: keys go to the daemon, and output to the terminal."""

import contextlib
import os
import select
import shlex
import signal
import time
from collections import deque
from collections.abc import Iterator

from gr.attach.actions import Actions
from gr.attach.link import Link
from gr.client.connector import Connector, host_of
from gr.terminal.key_parser import ColorReport, Command, CursorReport, Event, KeyParser
from gr.terminal.terminal import Terminal
from protocol.client import Client
from protocol.messages.terminal import Ended, Resize, SetColors

CURSOR_WAIT = 0.25
MID_WORD = 1.0
RECONNECT_POLL = 0.02


def attach(connector: Connector, client: Client, terminal: Terminal, session: str) -> str:
    """Returns when the person detaches or the session ends, with a line that says which."""
    with contextlib.closing(Link(connector, client, terminal)) as link, _resizes() as resized:
        link.open(f"{connector.host}:{session}" if connector.host and not host_of(session) else session)
        terminal.enter()
        _Loop(link, terminal, Actions(connector.home, link, terminal), resized).run()
        ended, name = link.ended, link.attached.session.name
        link.detach()
    keep_screen = bool(ended and ended.reason == "exited")
    if keep_screen and link.attached.bar == "top":
        terminal.show(b"\x1b7\x1b[?6l\x1b[H\x1b[0m\x1b[2K\x1b8")
    terminal.leave(keep_screen)
    return f"[{_farewell(name, ended)}]"


def _farewell(name: str, ended: Ended | None) -> str:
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
def _resizes() -> Iterator[int]:
    """A descriptor that a resize makes readable."""
    readable, writable = os.pipe()
    previous = signal.signal(signal.SIGWINCH, lambda *_: os.write(writable, b"."))
    try:
        yield readable
    finally:
        signal.signal(signal.SIGWINCH, previous)
        os.close(readable)
        os.close(writable)


class _Loop:
    def __init__(self, link: Link, terminal: Terminal, actions: Actions, resized: int) -> None:
        self._link = link
        self._terminal = terminal
        self._actions = actions
        self._resized = resized
        self._keys = KeyParser(link.attached.keybindings)
        self._detached = False
        self._mid_word_at = -MID_WORD
        self._keys_due: float | None = None
        self._cursor_due: float | None = None

    def run(self) -> None:
        link = self._link
        self._carry_on()
        while not (self._detached or self._has_ended()):
            # `select`, since kqueue and poll refuse a terminal on macOS.
            daemon = [link.client.fileno()] if link.client else []
            ready = select.select([0, self._resized, *daemon], [], [], self._wait())[0]
            if daemon and daemon[0] in ready:
                link.receive(read=True)
            if self._resized in ready:
                os.read(self._resized, 4096)
                self._ask_cursor()
            if 0 in ready:
                typed = os.read(0, 1 << 16)
                self._detached = not typed
                self._feed(typed)
            if self._keys_due or self._cursor_due:
                self._meet_deadlines()
            if not (link.client or link.ended or self._detached):
                link.try_to_reconnect()

    def _has_ended(self) -> bool:
        if (ended := self._link.ended) and ended.reason == "exited":
            self._actions.offer_ways_on(ended, while_typing=time.monotonic() - self._mid_word_at < MID_WORD)
            if self._link.ended is not ended:
                self._carry_on()
                return self._has_ended()  # What they went on to may have exited too.
        return bool(self._link.ended)

    def _carry_on(self) -> None:
        """After a start or an action, with the keys that nothing else has taken."""
        self._keys.bind(self._link.attached.keybindings)
        if self._link.client:
            self._link.receive(read=False)
        typed_ahead, self._terminal.typed_ahead = self._terminal.typed_ahead, b""
        self._feed(typed_ahead)

    def _wait(self) -> float | None:
        if not self._link.client:
            return RECONNECT_POLL
        if not (self._keys_due or self._cursor_due):
            return None
        return max(0, min(due for due in (self._keys_due, self._cursor_due) if due) - time.monotonic())

    def _meet_deadlines(self) -> None:
        if self._keys_due and time.monotonic() >= self._keys_due:
            self._keys_due = None
            self._dispatch(self._keys.expire())
        if self._cursor_due and time.monotonic() >= self._cursor_due:
            self._resize(None)

    def _feed(self, typed: bytes) -> None:
        if typed:
            self._dispatch(self._keys.feed(typed))
            patience = self._keys.patience
            self._keys_due = patience and time.monotonic() + patience

    def _dispatch(self, events: list[Event]) -> None:
        queue = deque(events)
        while queue:
            match event := queue.popleft():
                case bytes():
                    self._link.send(event)
                    is_text = event[-1:] >= b" " and b"\x1b" not in event
                    self._mid_word_at = time.monotonic() if is_text else -MID_WORD
                case Command("detach"):
                    self._detached = True
                    return
                case Command():
                    if self._actions.takes_keys(event.action):
                        self._terminal.typed_ahead = self._keys.unparse(queue)
                        queue.clear()
                    self._actions.perform(event.action)
                    self._carry_on()
                    if self._detached:
                        return
                case CursorReport():
                    self._resize(event.row)
                case ColorReport():
                    self._terminal.note_color(event)
                    if event.slot == "background":  # The last that was asked for.
                        self._link.send(SetColors(self._terminal.colors))

    def _ask_cursor(self) -> None:
        """Where the terminal's own reflow left the cursor tells the daemon what it has scrolled off."""
        if not self._cursor_due:
            self._cursor_due = time.monotonic() + CURSOR_WAIT
            self._keys.expecting_cursor = True
            self._terminal.show(b"\x1b[6n")

    def _resize(self, cursor_row: int | None) -> None:
        self._cursor_due = None
        self._link.send(Resize(self._terminal.size, cursor_row))
