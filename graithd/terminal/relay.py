"""Filters an agent's output on its way to a viewer's terminal.

Output passes through unchanged, with two exceptions. Queries that the screen model answers are taken out, so
that they are answered only once. And with a status bar, a sequence that could reach the bar's row is either
confined to the agent's rows or followed by a redraw of the bar.
"""

import re

from graithd.terminal.layout import Layout
from graithd.terminal.paint import Painter
from graithd.terminal.screen import Screen

_ANSWERED_QUERIES = (
    rb"\[(?:[>=]?[\d;]*+c|[\d;]++n|\?(?:6|996|998)n|\?u|\?4m|\??\d++\$p|>\d*+q|1[468]t)|Z"
    rb"|P[$+]q[^\x1b]*+\x1b\\"
    rb"|\](?:4|1[012]|21);[^\x07\x1b?]*+\?[^\x07\x1b]*+(?:\x07|\x1b\\)"
    rb"|\]7501;\?(?:\x07|\x1b\\)"
)
_MAY_NEED_REWRITE = re.compile(
    rb"\x1b(?:\[(?P<prefix>[?<!]?)(?P<params>[\d;]*+)(?P<final>[HfdeJrhl]|(?<![\d;])[psu]|(?<=[<\d])u)"
    rb"(?<!\?u)|(?P<escape>[78c]|#8)|" + _ANSWERED_QUERIES + rb")"
)
_TOKEN = re.compile(
    rb"\x1b(?:\[[^@-~]*+.|[\]PX^_][^\x07\x1b]*+(?:\x07|\x1b\\)?|[ -/]*+[^\x1b]?)|[\xc0-\xff][\x80-\xbf]*+|.",
    re.DOTALL,
)
_MOVES_VERTICALLY = re.compile(rb"[\n\v\f]|\x1b[DEM]|\x1b\[\d*[ABEFk]")

_REPORTING_MODES = {2033, 2048}  # The model sends these reports.
_COLUMN_MODE = 3
_MODES_THAT_MOVE = {6, 47, 1047, 1048, 1049}


class Relay:
    """Rewrites an agent's output for viewers of one size and status bar, and feeds it to the screen model.

    It feeds the model itself, since some rewrites need the model's state from the middle of a chunk.
    """

    def __init__(self, screen: Screen, layout: Layout, bar: bytes) -> None:
        self.layout = layout
        self.bar = bar
        self._screen = screen
        self._painter = Painter(screen, layout)
        self._data = b""
        self._fed = 0
        self._viewer_saved_cursor = False
        self._read_model()

    def translate(self, data: bytes) -> bytes:
        """Return what to send to viewers for a chunk of whole sequences. Call `catch_up` once it is sent."""
        self._data, self._fed = data, 0
        if b"\x1b" not in data and not self._cursor_in_gap:
            return data
        parts = []
        at = 0
        while at < len(data):
            found = (
                _MAY_NEED_REWRITE.match(data, at)
                if self._cursor_in_gap
                else _MAY_NEED_REWRITE.search(data, at)
            )
            if found:
                parts += [data[at : found.start()], self._rewrite(found)]
            elif self._cursor_in_gap and (found := _TOKEN.match(data, at)):
                parts.append(self._translate_in_gap(found))
            else:
                parts.append(data[at:])
                break
            at = found.end()
        return b"".join(parts)

    def catch_up(self, end: int | None = None) -> None:
        """Feed the screen model what it has not had of the chunk last given to `translate`, up to `end`."""
        data = self._data[self._fed : end]
        self._fed += len(data)
        self._screen.feed(data)

    def _read_model(self) -> None:
        screen, bar = self._screen, self.layout.bar
        top, bottom = screen.region
        self._origin = screen.mode(6)
        self._has_gap_beside_bar = top > 0 if bar == "top" else bool(bar) and bottom < screen.size.rows - 1
        # Between the agent's own scroll region and the bar, no margin stops the cursor.
        self._cursor_in_gap = self._has_gap_beside_bar and (
            screen.cursor.y < top if bar == "top" else screen.cursor.y > bottom
        )

    def _sync_through(self, found: re.Match[bytes]) -> None:
        self.catch_up(found.end())
        self._read_model()

    def _rewrite(self, found: re.Match[bytes]) -> bytes:
        sequence, params = found[0], found["params"]
        command = found["escape"] or (found["final"] and found["prefix"] + found["final"])
        match command:
            case None:
                return b""
            case b"?h" | b"?l":
                return self._switch_modes(found)
            case b"7" | b"s":
                self._viewer_saved_cursor = True
            case b"8" | b"u" if not params:
                self._sync_through(found)
                # A viewer that attached after the cursor was saved has no saved cursor to restore.
                return sequence if self._viewer_saved_cursor else sequence + self._painter.cursor()
            case b"<u":
                # A repaint carries the flags in force, and not the stack beneath them.
                self.catch_up(found.end())
                return sequence + (b"\x1b[=%d;1u" % flags if (flags := self._screen.kitty_flags) else b"")
            case _ if not self.layout.bar:
                pass
            case b"H" | b"f" | b"d":
                if self._has_gap_beside_bar:
                    self._sync_through(found)
                return sequence if self._origin else self._confine(params, command)
            case b"e":
                self._sync_through(found)
                return self._painter.cursor()
            case b"r":
                self._sync_through(found)
                return self._painter.margins() + self._painter.cursor()
            case b"J" | b"?J":
                self.catch_up(found.start())
                whole = params == b"2" or (params in (b"", b"0") and self._screen.cursor[:2] == (0, 0))
                # tmux keeps a screen that is erased whole in its scrollback, and would keep the bar with it.
                blank = self._painter.bar(b"") if whole else b""
                self.catch_up(found.end())
                return blank + sequence + self._painter.bar(self.bar)
            case b"c" | b"#8" | b"!p":
                self.catch_up(found.start())
                blank = self._painter.bar(b"")
                self._sync_through(found)
                self._viewer_saved_cursor = False
                return blank + sequence + self._restore_margins_and_bar()
        return sequence

    def _confine(self, params: bytes, final: bytes) -> bytes:
        row, separator, column = params.partition(b";")
        confined = min(int(row.lstrip(b"0")[:5] or 1), self.layout.size.rows) + self.layout.offset
        return b"\x1b[%d%s%s%s" % (confined, separator, column, final)

    def _switch_modes(self, found: re.Match[bytes]) -> bytes:
        modes = [int(mode[:6] or 0) for mode in found["params"].split(b";")]
        kept = [mode for mode in modes if mode not in _REPORTING_MODES and mode != _COLUMN_MODE]
        sequence = b"\x1b[?%s%s" % (b";".join(b"%d" % mode for mode in kept), found["final"]) if kept else b""
        if _MODES_THAT_MOVE.isdisjoint(kept):
            return sequence
        self._sync_through(found)
        self._viewer_saved_cursor = False
        if self.layout.bar:
            return sequence + self._restore_margins_and_bar()
        return sequence + self._painter.cursor() if found["final"] == b"l" else sequence

    def _restore_margins_and_bar(self) -> bytes:
        return self._painter.margins() + self._painter.bar(self.bar)

    def _translate_in_gap(self, token: re.Match[bytes]) -> bytes:
        """Translate one character or sequence while the cursor is between the scroll region and the bar.

        This is slow, because each one is checked against the model so that the cursor stays off the bar.
        """
        self.catch_up(token.start())
        before = self._screen.cursor
        self.catch_up(token.end())
        after = self._screen.cursor
        if after.y != before.y:
            self._read_model()
        if _MOVES_VERTICALLY.fullmatch(token[0]):
            return b"%s\x1b[%dd" % (token[0], after.y + self.layout.offset + 1)
        wrapped_in_place = token[0] >= b" " and after.y == before.y and after.x < before.x
        return b"\r" + token[0] if wrapped_in_place else token[0]
