"""`gr dashboard`: every session, live."""

import contextlib
import threading
from collections import Counter
from typing import Any

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.message import Message
from textual.widgets import Static

from gr import columns
from gr.connect import Connector
from gr.tui.base import GraithApp, key_hints
from gr.tui.confirm import Confirm
from gr.tui.feed import SessionFeed
from gr.tui.session_list import SessionList
from protocol.errors import GraithError
from protocol.messages import Request
from protocol.messages.sessions import Delete, Environment, GetSession, Restart, Session, Stop
from protocol.text import counted, inert_line

_HINTS = {"enter": "attach", "j/k": "move", "s": "stop", "r": "resume", "x": "delete", "q": "quit"}


def pick_session(connector: Connector, start_on: str | None = None, problem: str = "") -> str | None:
    """Show the dashboard until the person picks a session to attach to, or quits."""
    return Dashboard(connector, start_on, problem).run_on_terminal()


class SessionsArrived(Message):
    def __init__(self, sessions: list[Session] | None) -> None:
        super().__init__()
        self.sessions = sessions


class Outcome(Message):
    def __init__(self, text: Text) -> None:
        super().__init__()
        self.text = text


class Dashboard(GraithApp[str]):
    CSS = """
    #title { height: 2; }
    #titles { height: 1; text-style: dim; text-wrap: nowrap; }
    #empty { height: 1fr; content-align: center middle; display: none; }
    #outcome { height: auto; max-height: 3; }
    #hints { height: 1; }
    Screen { padding: 0 1; }
    """
    BINDINGS = [
        Binding("a", "attach"),
        Binding("s", "stop"),
        Binding("r", "resume"),
        Binding("x,d", "delete"),
        Binding("q,escape", "quit"),
        Binding("ctrl+c", "quit", priority=True),
    ]

    def __init__(self, connector: Connector, start_on: str | None = None, problem: str = "") -> None:
        super().__init__()
        self._connector = connector
        self._feed = SessionFeed(connector, lambda sessions: self.post_message(SessionsArrived(sessions)))
        self._list = SessionList(start_on)
        self._heading, self._titles = Static(id="title"), Static(id="titles")
        self._empty = Static(Text("No sessions yet. Start one with `gr new NAME`."), id="empty")
        self._outcome = Static(Text(inert_line(problem), "red"), id="outcome")

    def compose(self) -> ComposeResult:
        yield from (self._heading, self._titles, self._list, self._empty, self._outcome)
        yield Static(key_hints(_HINTS), id="hints")

    def on_mount(self) -> None:
        self._feed.start()
        self.set_interval(5, self._list.redraw)  # For the ages.

    def on_unmount(self) -> None:
        self._feed.stop()

    def on_sessions_arrived(self, message: SessionsArrived) -> None:
        sessions = message.sessions
        if sessions is None:
            self._heading.update(Text.assemble(("graith  ", "bold"), ("waiting for the daemon…", "red")))
            return
        states = Counter(session.state for session in sessions)
        tally = [counted(len(sessions), "session"), *(f"{n} {state}" for state, n in sorted(states.items()))]
        self._heading.update(Text.assemble(("graith  ", "bold"), " · ".join(tally)))
        self._list.display, self._empty.display = bool(sessions), not sessions
        self._list.show(sessions)
        if sessions and not self._list.has_focus:
            self._list.focus()

    def on_outcome(self, message: Outcome) -> None:
        self._outcome.update(message.text)

    def on_session_list_titled(self, message: SessionList.Titled) -> None:
        self._titles.update(Text(message.titles))

    def on_option_list_option_selected(self) -> None:
        self.action_attach()

    def action_attach(self) -> None:
        if session := self._list.selected:
            self.exit(session.id)

    def action_resume(self) -> None:
        if session := self._list.selected:
            self._request(
                Restart(session.id, Environment.current(), only_if_stopped=True), f"Resumed {session.name}"
            )

    def action_stop(self) -> None:
        if session := self._list.selected:
            question = Confirm(f"Stop {session.name}?", "Its worktree stays, and r resumes it.")
            self._ask(question, Stop(session.id), f"Stopped {session.name}")

    def action_delete(self) -> None:
        if session := self._list.selected:
            # Its files may have been edited by hand since the agent last did anything.
            with contextlib.suppress(GraithError), self._connector.reconnect(timeout=0) as client:
                session = client.request(GetSession(session.id))
            work = f"Git: {state}.\n" if (state := columns.git_text(session)) else ""
            question = Confirm(
                f"Delete {session.name}?", f"{work}`gr restore` brings it back, with all its work."
            )
            self._ask(question, Delete(session.id), f"Deleted {session.name}")

    def _ask(self, question: Confirm, request: Request[Any], done: str) -> None:
        self.push_screen(question, lambda agreed: self._request(request, done) if agreed else None)

    def _request(self, request: Request[Any], done: str) -> None:
        def run() -> None:
            try:
                with self._connector.reconnect(timeout=2) as client:
                    client.on_notice = lambda notice: None
                    client.request(request)
                self.post_message(Outcome(Text(done, "green")))
            except (GraithError, OSError) as error:
                self.post_message(Outcome(Text(inert_line(str(error)), "red")))

        self._outcome.update("")
        threading.Thread(target=run, daemon=True).start()
