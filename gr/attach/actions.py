"""Performs the action of each key after the prefix, and shows the screen for an agent's exit."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from gr.attach.connection import AttachConnection
from gr.attach.preload import OverlayPreloader
from gr.client.connector import Connector, host_of
from gr.tables.ordering import longest_waiting
from gr.terminal.terminal import UserTerminal
from protocol.errors import Disconnected, GraithError
from protocol.keys import parse_key
from protocol.messages.sessions import Environment, GetSession, ListSessions, Restart, Session
from protocol.messages.terminal import Ended, Flash

if TYPE_CHECKING:
    from gr.tui.base import GraithApp, ScreenResult

_OVERLAYS = (
    *("session_list", "search", "approvals", "help", "scroll_mode", "review"),
    *("new_session", "fork_session", "rename_session", "delete_session"),
)


class PrefixActions:
    """Performs what the keys after the prefix do. Each action is named as in the config's `[keybindings]`."""

    def __init__(self, connector: Connector, connection: AttachConnection, terminal: UserTerminal) -> None:
        self._connector = connector
        self._connection = connection
        self._terminal = terminal
        self._preloader = OverlayPreloader()
        self._previous_id: str | None = None
        self._handlers: dict[str, Callable[[], None]] = {
            "next_session": partial(self._step, 1),
            "prev_session": partial(self._step, -1),
            "last_session": self._go_to_previous,
            "longest_waiting": self._go_to_waiting,
            "restart_session": self._restart,
            "resume_session": self._restart,
            "shell": self._shell,
            **{action: partial(self._overlay, action) for action in _OVERLAYS},
        }

    @staticmethod
    def opens_overlay(action: str) -> bool:
        return action in _OVERLAYS

    def perform(self, action: str) -> None:
        """Perform the named action. If it fails, show the error in the status bar."""
        try:
            if action not in self._handlers:
                raise GraithError("unbound", f"{action} has no action in this version")
            self._handlers[action]()
        except Disconnected:
            pass  # The loop reconnects.
        except (GraithError, OSError) as error:
            self._connection.send(Flash(str(error)))

    def show_exit_screen(self, ended: Ended, while_typing: bool) -> None:
        """Offer to restart, switch or detach after the attached agent has exited.

        `connection.ended` stays set unless the user restarts the agent or switches to another session.
        """
        self._preloader.cancel_or_wait()
        from gr.tui.overlays import after_exit

        with contextlib.suppress(GraithError):
            app = after_exit(self._connector, self._connection.attached, ended)
            app.interrupted_typing = while_typing
            if outcome := self._show(app):
                self._reattach(outcome)
                if outcome.restart:
                    # The restart follows the attach, so that another exit is seen too.
                    self.perform("restart_session")
                return
            self._connection.attach(self._current)  # This leaves the agent's last screen in the terminal.
        self._connection.ended = ended

    @property
    def _current(self) -> str:
        return self._connection.attached.session.id

    def _sessions(self) -> list[Session]:
        return self._connection.request(ListSessions(fresh=False)).sessions

    def _sessions_everywhere(self) -> list[Session]:
        """Return the sessions of this machine, and of each other host that answers within a second."""
        home = self._connector
        if not (home.other_hosts or host_of(self._current)):
            return self._sessions()
        from gr.client.hosts.all_hosts import HostSurvey

        with home.connect() as client:
            survey = HostSurvey([*map(home.remote, home.other_hosts)], request := ListSessions(fresh=False))
            replies = [client.request(request), *survey.finish(timeout=1)[0].values()]
        return [session for reply in replies for session in reply.sessions]

    def _step(self, direction: int) -> None:
        """Switch to the next session in the list, or to the previous one if `direction` is -1."""
        ids = [session.id for session in self._sessions()]
        if len(ids) < 2 or self._current not in ids:
            raise GraithError("not_found", "there is no other session")
        self._switch(ids[(ids.index(self._current) + direction) % len(ids)])

    def _go_to_previous(self) -> None:
        if not (last := self._previous_id or self._connection.attached.previous):
            raise GraithError("not_found", "no other session has been attached to yet")
        self._switch(last)

    def _go_to_waiting(self) -> None:
        if not (session := longest_waiting(self._sessions_everywhere(), self._current)):
            raise GraithError("not_found", "no other session needs you")
        self._switch(session.id)

    def _switch(self, session: str) -> None:
        current = self._current
        self._connection.detach()
        self._terminal.undo_changes()
        try:
            self._connection.open(session)
        except GraithError:
            self._connection.open(current)
            raise
        self._previous_id = current

    def _restart(self) -> None:
        # A slip of the finger must not interrupt a working agent.
        self._connection.request(Restart(self._current, Environment.current(), only_if_stopped=True))

    def _shell(self) -> None:
        from gr.client.worktree_shell import run_shell

        session = self._connection.request(GetSession(self._current))
        self._connection.detach()
        try:
            with self._terminal.suspended(restore_settings=True):
                run_shell(self._connector.for_session(session.id), session)
        finally:
            self._reattach(None)

    def _overlay(self, action: str) -> None:
        """Show the screen that `action` opens, such as the picker or a dialog, and then attach again.

        If the agent exited in the meantime, `connection.ended` is set. After the attached session has been
        deleted, the picker opens.
        """
        self._preloader.cancel_or_wait()
        from gr.tui.overlays import overlay

        # The picker must open even then, since it is the user's way to another host.
        host_is_down = host_of(self._current) and not self._connection.client
        running = {each.id for each in ([] if host_is_down else self._sessions()) if each.status == "running"}
        self._reattach(self._show(overlay(action, self._connector, self._connection.attached)))
        now = self._connection.attached.session
        if (
            now.id in running
            and (now.status == "errored" or now.exit_code == 0)
            and not self._connection.ended
        ):
            self._connection.ended = Ended("exited", now.exit_code)
        if self._connection.ended and action == "delete_session" and self._sessions():
            self._overlay("session_list")

    def _show(self, app: "GraithApp") -> "ScreenResult | None":
        """Detach, run a full-screen app such as the picker, and return its result.

        The app gets the keys in `terminal.typed_ahead`, and those that it does not use are put back there.
        """
        terminal = self._terminal
        self._connection.detach()
        with terminal.suspended(restore_settings=False):
            app.keyboard.unread += terminal.typed_ahead
            app.prefix = parse_key(self._connection.attached.keybindings["prefix"]).legacy
            outcome = app.run_on_terminal()
            terminal.typed_ahead = app.keyboard.left_over
        return outcome

    def _reattach(self, outcome: "ScreenResult | None") -> None:
        """Attach to the session that the picker or a dialog chose or created, or else to the current one.

        Attaching repaints the whole screen. Any message in `outcome` is shown in the status bar.
        """
        current, text = self._current, outcome.text if outcome else ""
        chosen = outcome and (outcome.attach or outcome.created)
        for session in filter(None, [chosen, current]):
            try:
                self._connection.open(session, timeout=2)
            except GraithError as error:
                if host_of(session) != host_of(current):
                    text, self._terminal.typed_ahead = str(error), b""
                    continue
                if error.code != "not_found":
                    return  # The loop waits for the daemon.
                self._connection.ended = Ended("deleted")
                # The keys that were typed ahead were meant for the session that is gone.
                text, self._terminal.typed_ahead = str(error), b""
                continue
            self._previous_id = self._previous_id if session == current else current
            if text:
                self._connection.send(Flash(text))
            return
