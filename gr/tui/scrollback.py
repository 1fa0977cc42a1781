"""Scroll mode, which pages and searches a session's history."""

import re

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding
from textual.geometry import Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.widgets import Input, Static

from gr.tables.cell_text import display_width
from gr.tui.base import GraithApp
from gr.tui.hints import key_hints

_ESCAPES = re.compile(r"\x1b(?:\[[\d;:]*m|\][^\x1b]*\x1b\\)")
_HINTS = {"j/k": "line", "b/space": "page", "g/G": "ends", "/": "search", "n/N": "older/newer", "q": "back"}


class Pager(ScrollView, can_focus=True):
    """Shows lines of terminal output, wrapped.

    Only the rows in view are styled, so a long history opens at once.
    """

    DEFAULT_CSS = "Pager { height: 1fr; scrollbar-size: 0 0; background: ansi_default; color: ansi_default; }"
    BINDINGS = [
        Binding("k,up", "move(-1, 0)"),
        Binding("j,down,enter", "move(1, 0)"),
        Binding("b,pageup", "move(0, -1)"),
        Binding("space,f,pagedown,ctrl+f", "move(0, 1)"),
        Binding("u,ctrl+u", "move(0, -0.5)"),
        Binding("d,ctrl+d", "move(0, 0.5)"),
        Binding("g,home", "move(0, -1e6)"),
        Binding("G,end", "move(0, 1e6)"),
    ]

    def __init__(self, lines: list[str]) -> None:
        super().__init__()
        self._lines = lines
        self._plain = [_ESCAPES.sub("", line) for line in lines]
        # Each row has the number of its line, and the column of that line at which the row starts.
        self._rows: list[tuple[int, int]] = []
        self._pattern: re.Pattern[str] | None = None
        self._match: int | None = None

    @property
    def position(self) -> str:
        """The number of the last line in view and the count of lines, such as "120/800"."""
        bottom = min(self.scroll_offset.y + self.size.height, len(self._rows))
        return f"{self._rows[bottom - 1][0] + 1 if bottom else 0}/{len(self._lines)}"

    def on_resize(self) -> None:
        columns = max(self.size.width, 1)
        from_end = self.max_scroll_y - self.scroll_y if self._rows else 0
        self._rows = [
            (n, x) for n, line in enumerate(self._plain) for x in range(0, display_width(line) or 1, columns)
        ]
        self.virtual_size = Size(columns, len(self._rows))
        self._scroll_to_row(self.max_scroll_y - from_end)

    def render_line(self, y: int) -> Strip:
        if (row := self.scroll_offset.y + y) >= len(self._rows):
            return Strip.blank(self.size.width, self.rich_style)
        number, start = self._rows[row]
        text = Text.from_ansi(self._lines[number], end="")
        if self._pattern:
            text.highlight_regex(self._pattern, "black on yellow" if number == self._match else "reverse")
        strip = Strip(text.render(self.app.console)).apply_style(self.rich_style)
        return strip.crop_extend(start, start + self.size.width, self.rich_style)

    def action_move(self, rows: int, pages: float) -> None:
        self._scroll_to_row(self.scroll_y + rows + int(pages * self.size.height))

    def search(self, text: str) -> bool:
        """Search upwards from the bottom of the view, and return whether the text was found.

        The search ignores case unless `text` has a capital letter.
        """
        self._pattern = re.compile(re.escape(text), 0 if text != text.lower() else re.IGNORECASE)
        self._match = int(self.position.partition("/")[0])
        return self.find_next(-1)

    def find_next(self, direction: int) -> bool:
        """Scroll to the next match above (-1) or below (1), wrapping round. Return whether there is one."""
        count, start = len(self._lines), self._match or 0
        order = ((start + direction * step) % count for step in range(1, count + 1))
        self._match = next((n for n in order if self._pattern and self._pattern.search(self._plain[n])), None)
        if self._match is not None:
            self._scroll_to_row(self._rows.index((self._match, 0)) - self.size.height // 2)
        self.refresh()
        return self._match is not None

    def _scroll_to_row(self, row: float) -> None:
        self.scroll_to(y=row, animate=False, immediate=True, force=True)


class ScrollbackApp(GraithApp):
    # With the mouse left alone the terminal selects text as usual, and most turn the wheel into arrows.
    MOUSE = False
    CSS = (
        GraithApp.CSS
        + """
    #footer { height: 1; text-wrap: nowrap; }
    Input, Input:focus { height: 1; border: none; padding: 0; display: none; background: ansi_default; }
    """
    )
    BINDINGS = [
        Binding("slash,question_mark", "start_search"),
        Binding("n", "find_next(-1)"),
        Binding("N", "find_next(1)"),
        Binding("q,escape", "leave"),
    ]

    def __init__(self, lines: list[str]) -> None:
        super().__init__()
        self._pager = Pager(lines)
        self._footer = Static(id="footer")
        self._input = Input(placeholder="search the history")

    def compose(self) -> ComposeResult:
        yield from (self._pager, self._footer, self._input)

    def on_mount(self) -> None:
        self.watch(self._pager, "scroll_y", self._update_footer)
        self.call_after_refresh(self._update_footer)

    def action_start_search(self) -> None:
        self._input.value = ""
        self._show_input(True)

    def action_find_next(self, direction: int) -> None:
        self._show_search_result(self._pager.find_next(direction))

    def action_leave(self) -> None:
        if self._input.display:
            self._show_input(False)
        else:
            self.exit()

    def on_input_submitted(self, submitted: Input.Submitted) -> None:
        self._show_input(False)
        if submitted.value:
            self._show_search_result(self._pager.search(submitted.value))

    def _show_input(self, shown: bool) -> None:
        self._input.display, self._footer.display = shown, not shown
        self.set_focus(self._input if shown else self._pager)

    def _show_search_result(self, found: bool) -> None:
        self._update_footer()
        if not found:
            self._footer.update(Text.assemble((" not found ", "bold reverse"), "  ", key_hints(_HINTS)))

    def _update_footer(self) -> None:
        self._footer.update(Text.assemble((f" {self._pager.position} ", "reverse"), "  ", key_hints(_HINTS)))
