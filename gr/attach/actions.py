"""What the keys after the prefix do, by their names in `[keybindings]`."""

from collections.abc import Callable
from functools import partial

from gr.attach.link import Link
from gr.attach.terminal import Terminal
from gr.connect import Connector
from gr.reading import read_lines
from protocol.errors import Disconnected, GraithError
from protocol.messages.sessions import Environment, GetSession, ListSessions, Restart
from protocol.messages.terminal import Flash


class Actions:
    def __init__(self, connector: Connector, link: Link, terminal: Terminal) -> None:
        self._connector = connector
        self._link = link
        self._terminal = terminal
        self._last: str | None = None
        self._table: dict[str, Callable[[], None]] = {
            "next_session": partial(self._step, 1),
            "prev_session": partial(self._step, -1),
            "last_session": self._go_back,
            "restart_session": self._restart,
            "resume_session": self._restart,
            "session_list": self._pick,
            "scroll_mode": self._scroll,
            "shell": self._shell,
        }

    def perform(self, action: str) -> None:
        try:
            if action not in self._table:
                raise GraithError("unbound", f"{action} has no action in this version")
            self._table[action]()
        except Disconnected:
            pass  # The loop reconnects.
        except (GraithError, OSError) as error:
            self._link.send(Flash(str(error)))

    @property
    def _current(self) -> str:
        return self._link.attached.session.id

    def _step(self, direction: int) -> None:
        ids = [session.id for session in self._link.request(ListSessions(fresh=False)).sessions]
        if len(ids) < 2 or self._current not in ids:
            raise GraithError("not_found", "there is no other session")
        self._switch(ids[(ids.index(self._current) + direction) % len(ids)])

    def _go_back(self) -> None:
        if not (last := self._last or self._link.attached.previous):
            raise GraithError("not_found", "no other session has been attached to yet")
        self._switch(last)

    def _switch(self, session: str) -> None:
        current = self._current
        self._link.detach()
        self._terminal.undo_changes()
        try:
            self._link.open(session)
        except GraithError:
            self._link.open(current)
            raise
        self._last = current

    def _restart(self) -> None:
        # A slip of the finger must not interrupt a working agent.
        self._link.request(Restart(self._current, Environment.current(), only_if_stopped=True))

    def _shell(self) -> None:
        from gr.shell import run_shell

        session = self._link.request(GetSession(self._current))
        self._elsewhere(lambda: run_shell(session))

    def _pick(self) -> None:
        from gr.tui.dashboard import pick_session

        chosen = self._elsewhere(lambda: pick_session(self._connector, self._current))
        if isinstance(chosen, str) and chosen != self._current:
            self._switch(chosen)

    def _scroll(self) -> None:
        from gr.tui.scrollback import browse

        with self._connector.reconnect(timeout=0) as client:
            lines = read_lines(client, self._current, "styled")
        self._elsewhere(lambda: browse(lines))

    def _elsewhere(self, program: Callable[[], object]) -> object:
        """Give the terminal to `program`, then come back to an exact repaint."""
        self._link.detach()
        try:
            with self._terminal.lent():
                return program()
        finally:
            self._link.open(self._current)
