"""Sessions grouped by repository, with a cursor that stays on its session as rows come and go."""

from itertools import groupby

from rich.text import Text
from textual.binding import Binding
from textual.message import Message
from textual.widgets import OptionList
from textual.widgets.option_list import Option

from gr import columns
from protocol.messages.sessions import Session
from protocol.paths import tilde
from protocol.text import inert_line

_COLUMNS = [columns.NAME, columns.AGENT, columns.STATE, columns.BRANCH]
_COLUMNS += [columns.GIT, columns.UNREAD, columns.AGE, columns.SUMMARY]
_INDENT = "  "


class SessionList(OptionList):
    DEFAULT_CSS = """
    SessionList, SessionList:focus {
        height: 1fr; max-height: 100%; border: none; padding: 0; scrollbar-size-vertical: 1;
        background: ansi_default; background-tint: ansi_default 0%; text-wrap: nowrap; text-overflow: clip;
        & > .option-list--option-highlighted {
            color: ansi_default; background: ansi_default; text-style: none;
        }
        & > .option-list--option-hover { background: ansi_default; }
        & > .option-list--option-disabled { color: ansi_default; text-style: none; }
    }
    """
    BINDINGS = [Binding("j", "cursor_down"), Binding("k", "cursor_up")]

    class Titled(Message):
        """The columns have been laid out again."""

        def __init__(self, titles: str) -> None:
            super().__init__()
            self.titles = titles

    def __init__(self, start_on: str | None) -> None:
        super().__init__()
        self._sessions: dict[str, Session] = {}
        self._start_on = start_on

    @property
    def selected(self) -> Session | None:
        option = self.highlighted_option
        return self._sessions.get(option.id or "") if option else None

    def show(self, sessions: list[Session]) -> None:
        ordered = sorted(sessions, key=lambda s: (not s.repo_path, s.repo_name, s.repo_path, s.created_at))
        self._sessions = {session.id: session for session in ordered}
        self.redraw()

    def on_resize(self) -> None:
        self.redraw()

    def on_option_list_option_highlighted(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        selected = self.selected
        sessions = list(self._sessions.values())
        table = columns.tabulate(_COLUMNS, sessions, max(self.size.width - len(_INDENT) - 1, 20))
        self.post_message(
            self.Titled(_INDENT + (" " * columns.GAP).join(cells[0] for cells in table.values()))
        )
        options = []
        for repo, group in groupby(enumerate(sessions, 1), lambda numbered: numbered[1].repo_path):
            members = list(group)
            options.append(Option(_heading(members[0][1]), f"repo:{repo}", disabled=True))
            options += [Option(_row(s, table, number, s is selected), s.id) for number, s in members]
        if [option.id for option in options] == [option.id for option in self.options]:
            for index, (new, old) in enumerate(zip(options, self.options, strict=True)):
                if new.prompt != old.prompt:
                    self.replace_option_prompt_at_index(index, new.prompt)
        else:
            self._replace(options)

    def _replace(self, options: list[Option]) -> None:
        before, option, scroll = self.highlighted or 0, self.highlighted_option, self.scroll_y
        wanted = option.id if option else self._start_on
        self.set_options(options)
        self.scroll_y = scroll
        choices = [index for index, option in enumerate(options) if not option.disabled]
        self.highlighted = min(
            choices, key=lambda i: (options[i].id != wanted, abs(i - before)), default=None
        )


def _heading(session: Session) -> Text:
    if not session.repo_path:
        return Text("no repository", "bold")
    return Text.assemble(
        (inert_line(session.repo_name or ""), "bold"), (f"  {inert_line(tilde(session.repo_path))}", "dim")
    )


def _row(session: Session, table: dict[columns.Column, list[str]], number: int, selected: bool) -> Text:
    styles = {
        columns.STATE: columns.STATE_COLORS.get(session.state, ""),
        columns.UNREAD: "bold",
        columns.SUMMARY: "dim" if session.summary_faded else "",
    }
    cells = [(cells[number] + " " * columns.GAP, styles.get(column, "")) for column, cells in table.items()]
    if selected:
        return Text.assemble(("> " + "".join(text for text, _ in cells), "reverse"))
    return Text.assemble(_INDENT, *cells)
