"""What the keys after the prefix do, by their names in `[keybindings]`, and what follows an agent's exit."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from gr.attach.link import Link
from gr.attach.preload import Preload
from gr.client.connector import Connector, host_of
from gr.tables.ordering import longest_waiting
from gr.terminal.terminal import Terminal
from protocol.errors import Disconnected, GraithError
from protocol.keys import parse_key
from protocol.messages.sessions import Environment, GetSession, ListSessions, Restart, Session
from protocol.messages.terminal import Ended, Flash

if TYPE_CHECKING:
    from gr.tui.base import GraithApp, Outcome

_OVERLAYS = (
    *("session_list", "search", "approvals", "help", "scroll_mode", "review"),
    *("new_session", "fork_session", "rename_session", "delete_session"),
)


class Actions:
    def __init__(self, connector: Connector, link: Link, terminal: Terminal) -> None:
        self._connector = connector
        self._link = link
        self._terminal = terminal
        self._preload = Preload()
        self._last: str | None = None
        self._table: dict[str, Callable[[], None]] = {
            "next_session": partial(self._step, 1),
            "prev_session": partial(self._step, -1),
            "last_session": self._go_back,
            "longest_waiting": self._go_to_waiting,
            "restart_session": self._restart,
            "resume_session": self._restart,
            "shell": self._shell,
            **{action: partial(self._overlay, action) for action in _OVERLAYS},
        }

    @staticmethod
    def takes_keys(action: str) -> bool:
        return action in _OVERLAYS

    def perform(self, action: str) -> None:
        try:
            if action not in self._table:
                raise GraithError("unbound", f"{action} has no action in this version")
            self._table[action]()
        except Disconnected:
            pass  # The loop reconnects.
        except (GraithError, OSError) as error:
            self._link.send(Flash(str(error)))

    def offer_ways_on(self, ended: Ended, while_typing: bool) -> None:
        """The agent has exited. The link stays ended unless the person goes on."""
        self._preload.settle()
        from gr.tui.overlays import after_exit

        with contextlib.suppress(GraithError):
            app = after_exit(self._connector, self._link.attached, ended)
            app.interrupted_typing = while_typing
            if outcome := self._show(app):
                self._come_back(outcome)
                if outcome.restart:
                    self.perform("restart_session")  # Once attached, so that another exit is seen too.
                return
            self._link.attach(self._current)  # To leave its last screen in the terminal.
        self._link.ended = ended

    @property
    def _current(self) -> str:
        return self._link.attached.session.id

    def _sessions(self) -> list[Session]:
        return self._link.request(ListSessions(fresh=False)).sessions

    def _sessions_everywhere(self) -> list[Session]:
        home = self._connector
        if not (home.others or host_of(self._current)):
            return self._sessions()
        from gr.client.hosts.all_hosts import Survey

        with home.connect() as client:
            survey = Survey([*map(home.remote, home.others)], request := ListSessions(fresh=False))
            replies = [client.request(request), *survey.finish(patience=1)[0].values()]
        return [session for reply in replies for session in reply.sessions]

    def _step(self, direction: int) -> None:
        ids = [session.id for session in self._sessions()]
        if len(ids) < 2 or self._current not in ids:
            raise GraithError("not_found", "there is no other session")
        self._switch(ids[(ids.index(self._current) + direction) % len(ids)])

    def _go_back(self) -> None:
        if not (last := self._last or self._link.attached.previous):
            raise GraithError("not_found", "no other session has been attached to yet")
        self._switch(last)

    def _go_to_waiting(self) -> None:
        if not (session := longest_waiting(self._sessions_everywhere(), self._current)):
            raise GraithError("not_found", "no other session needs you")
        self._switch(session.id)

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
        from gr.client.worktree_shell import run_shell

        session = self._link.request(GetSession(self._current))
        self._link.detach()
        try:
            with self._terminal.lent(as_found=True):
                run_shell(self._connector.of(session.id), session)
        finally:
            self._come_back(None)

    def _overlay(self, action: str) -> None:
        self._preload.settle()
        from gr.tui.overlays import overlay

        is_stranded = (
            host_of(self._current) and not self._link.client
        )  # The picker is their way off that host.
        running = {each.id for each in ([] if is_stranded else self._sessions()) if each.status == "running"}
        self._come_back(self._show(overlay(action, self._connector, self._link.attached)))
        now = self._link.attached.session
        if now.id in running and (now.status == "errored" or now.exit_code == 0) and not self._link.ended:
            self._link.ended = Ended("exited", now.exit_code)
        if self._link.ended and action == "delete_session" and self._sessions():
            self._overlay("session_list")

    def _show(self, app: "GraithApp") -> "Outcome | None":
        terminal = self._terminal
        self._link.detach()
        with terminal.lent(as_found=False):
            app.keyboard.unread += terminal.typed_ahead
            app.prefix = parse_key(self._link.attached.keybindings["prefix"]).legacy
            outcome = app.run_on_terminal()
            terminal.typed_ahead = app.keyboard.left_over
        return outcome

    def _come_back(self, outcome: "Outcome | None") -> None:
        """To an exact repaint: of the session that was chosen, else of the one that was left."""
        current, text = self._current, outcome.text if outcome else ""
        chosen = outcome and (outcome.attach or outcome.created)
        for session in filter(None, [chosen, current]):
            try:
                self._link.open(session, patience=2)
            except GraithError as error:
                if host_of(session) != host_of(current):
                    text, self._terminal.typed_ahead = str(error), b""
                    continue
                if error.code != "not_found":
                    return  # The loop waits for the daemon.
                self._link.ended = Ended("deleted")
                text, self._terminal.typed_ahead = str(error), b""  # They were meant for another session.
                continue
            self._last = self._last if session == current else current
            if text:
                self._link.send(Flash(text))
            return
