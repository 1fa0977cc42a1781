"""Implements the screen model in pure Python, for platforms that pyghostty has no wheel for.

pyte's own parser prints the tails of sequences that it does not know, and raises on others, so this module
parses the output itself and drives pyte's grid.
"""

import copy
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice

from pyte import charsets, graphics, modes

from graithd.terminal.rows import row_text
from graithd.terminal.screen import DEFAULT_BACKGROUND, DEFAULT_FOREGROUND, Cell, Cursor, Mark
from graithd.terminal.screens.pyte_grid import ERASED, Grid
from protocol.messages.sessions import Colors
from protocol.messages.terminal import Size
from protocol.modes import OFF_BY_DEFAULT

_TOKEN = re.compile(
    r"(?P<text>[^\x00-\x1f\x7f-\x9f]+)"
    r"|\x1b\[(?P<prefix>[<-?]?)(?P<params>[0-;]*)(?P<csi>[ -/]*[@-~])"
    r"|\x1b\](?P<osc>[^\x07\x18\x1a\x1b]*)(?P<end>\x07|\x1b\\)?"
    r"|\x1bP(?P<request>[$+])q[^\x18\x1a\x1b]*"
    r"|\x1b[PX^_][^\x18\x1a\x1b]*|\x1b\[[ -?]*[@-~]"
    r"|(?P<control>\x1b[ -/]*[0-~]|[\x00-\x1f])"
)
_CONTROLS = {
    "\b": "backspace",
    "\t": "tab",
    "\n": "linefeed",
    "\v": "linefeed",
    "\f": "linefeed",
    "\r": "carriage_return",
    "\x0e": "shift_out",
    "\x0f": "shift_in",
    "\x1b7": "save_cursor",
    "\x1b8": "restore_cursor",
    "\x1bD": "index",
    "\x1bH": "set_tab_stop",
    "\x1bM": "reverse_index",
}
_ONE_PARAMETER_COMMANDS = {
    "@": "insert_characters",
    "A": "cursor_up",
    "B": "cursor_down",
    "C": "cursor_forward",
    "D": "cursor_back",
    "E": "cursor_down1",
    "F": "cursor_up1",
    "G": "cursor_to_column",
    "J": "erase_in_display",
    "K": "erase_in_line",
    "L": "insert_lines",
    "M": "delete_lines",
    "P": "delete_characters",
    "S": "scroll_up",
    "T": "scroll_down",
    "X": "erase_characters",
    "`": "cursor_to_column",
    "a": "cursor_forward",
    "d": "cursor_to_line",
    "e": "cursor_down",
    "g": "clear_tab_stop",
}
_FIXED_REPLIES = {
    "c": "\x1b[?62;22c",
    ">c": "\x1b[>1;0;0c",
    "=c": "\x1bP!|00000000\x1b\\",
    ">q": "\x1bP>|graith\x1b\\",
}
_KNOWN_MODES = {*OFF_BY_DEFAULT, 6, 7, 25, 47, 66, 1007, 1047, 1049, 2026}
_SGR_PARAMETER = re.compile(r"[345]8;5;\d+|[345]8;2;\d+;\d+;\d+|[\d:]+|(?<![\d:])(?=;|$)")
_KEPT_SGR = re.compile(r"0?[1-9]|4:[1-5]|21|53|(?:[349]|10)[0-7]|[345]8[;:][25](?:[;:]\d{0,3}){1,4}")
# These are the SGR codes that each colour replaces, and that each reset code switches off.
_FOREGROUNDS = {*range(30, 39), *range(90, 98)}
_BACKGROUNDS = {*range(40, 49), *range(100, 108)}
_SGR_OFF = {22: {1, 2}, 23: {3}, 24: {4, 21}, 25: {5, 6}, 27: {7}, 28: {8}, 29: {9}, 55: {53}, 59: {58}}
_SGR_OFF |= {39: _FOREGROUNDS, 49: _BACKGROUNDS}


@dataclass
class _CountedMark(Mark):
    scrolled: int


class PyteScreen:
    def __init__(self, size: Size, scrollback: int) -> None:
        self.reply: Callable[[bytes], object] = lambda data: None
        self.size = size
        self._scrollback = scrollback
        self._colors = Colors()
        self._main = Grid(size.cols, size.rows, scrollback)
        self._reset()

    def _reset(self) -> None:
        scrolled = self._main.scrolled
        self._grid = self._main = Grid(self.size.cols, self.size.rows, self._scrollback)
        self._main.scrolled = scrolled
        self.title = ""
        self._modes = {7, 25}
        self._cursor_shape = self._modify_other_keys = 0
        self._last_char = ""

    def feed(self, data: bytes) -> None:
        for token in _TOKEN.finditer(data.decode(errors="replace")):
            if text := token["text"]:
                self._grid.draw(text)
                self._last_char = text[-1]
            elif token["csi"] == "m" and not token["prefix"]:
                self._set_pen(token["params"][:256])
            elif token["csi"]:
                numbers = [_number(part) for part in token["params"].split(";", 32)]
                self._csi(token["prefix"] + token["csi"], numbers)
            elif token["control"]:
                self._control(token["control"])
            elif token["request"]:
                self.reply(f"\x1bP0{token['request']}r\x1b\\".encode())  # This reply means "unknown setting".
            elif token["osc"]:
                self._osc(token["osc"], token["end"] or "\x1b\\")

    def _control(self, code: str) -> None:
        if code in _CONTROLS:
            getattr(self._grid, _CONTROLS[code])()
        elif code == "\x1bE":
            self._grid.carriage_return()
            self._grid.index()
        elif code in ("\x1b=", "\x1b>"):
            self._set_mode(66, code == "\x1b=")
        elif code in ("\x1b(B", "\x1b(0", "\x1b)B", "\x1b)0"):
            self._grid.define_charset(code[2], code[1])
        elif code == "\x1bZ":
            self._csi("c", [0])
        elif code == "\x1bc":
            self._reset()

    def _csi(self, command: str, numbers: list[int]) -> None:
        grid = self._grid
        first, second, *_ = *numbers, 0
        match command:
            case _ if command in _ONE_PARAMETER_COMMANDS:
                getattr(grid, _ONE_PARAMETER_COMMANDS[command])(first)
            case "H" | "f":
                grid.cursor_position(first, second)
            case "r":
                grid.set_margins(first, second)
            case "s" | "u":
                self._control("\x1b7" if command == "s" else "\x1b8")
            case "b":
                grid.draw(self._last_char * min(first or 1, grid.columns))
            case "h" | "l":
                (grid.set_mode if command == "h" else grid.reset_mode)(*{modes.IRM, modes.LNM} & {*numbers})
            case "?h" | "?l":
                for number in numbers:
                    self._set_mode(number, command == "?h")
            case " q":
                self._cursor_shape = first
            case ">m" if first == 4:
                self._modify_other_keys = second
            case ">u":
                grid.kitty_flags.append(first)
            case "<u":
                for _ in range(min(first or 1, len(grid.kitty_flags))):
                    grid.kitty_flags.pop()
            case "=u":
                flags = grid.kitty_flags.pop() if grid.kitty_flags else 0
                grid.kitty_flags.append({2: flags | first, 3: flags & ~first}.get(second, first))
            case _ if answer := self._answer(command, first):
                self.reply(answer.encode())

    def _answer(self, command: str, number: int) -> str | None:
        size, (x, y, _) = self.size, self.cursor
        width, height = size.cell_width or 8, size.cell_height or 16
        match command, number:
            case (("n" | "?n"), 6):
                return f"\x1b[{command[:-1]}{y + 1 - (self.region[0] if self.mode(6) else 0)};{x + 1}R"
            case "n", 5:
                return "\x1b[0n"
            case "?n", 996:
                return f"\x1b[?997;{2 if sum(self._colors.background or DEFAULT_BACKGROUND) > 381 else 1}n"
            case "?n", 998:
                return "\x1b[?999;1n"
            case "$p", _:
                return f"\x1b[{number};{2 - self.mode(number, ansi=True) if number in (4, 20) else 0}$y"
            case "?u", _:
                return f"\x1b[?{self.kitty_flags}u"
            case "?m", 4:
                return f"\x1b[>4;{self._modify_other_keys}m"
            case "?$p", _:
                return f"\x1b[?{number};{2 - self.mode(number) if number in _KNOWN_MODES else 0}$y"
            case "t", 14:
                return f"\x1b[4;{size.rows * height};{size.cols * width}t"
            case "t", 16:
                return f"\x1b[6;{height};{width}t"
            case "t", 18:
                return f"\x1b[8;{size.rows};{size.cols}t"
        return None if number else _FIXED_REPLIES.get(command)

    def _osc(self, content: str, end: str) -> None:
        if content.startswith(("0;", "2;")):
            self.title = content[2:1024]
            return
        command, *values = content.split(";", 512)
        palette = self._colors.palette
        if command == "4":
            for index, value in zip(map(_number, values[::2]), values[1::2], strict=False):
                if value == "?" and index < 256:
                    self._report_color(
                        f"4;{index}", palette.get(index) or bytes.fromhex(graphics.FG_BG_256[index]), end
                    )
        elif command in ("10", "11", "12"):
            foreground = self._colors.foreground or DEFAULT_FOREGROUND
            colors = {10: foreground, 11: self._colors.background or DEFAULT_BACKGROUND, 12: foreground}
            for slot, value in zip(range(int(command), 13), values, strict=False):
                if value == "?":
                    self._report_color(str(slot), colors[slot], end)

    def _report_color(self, slot: str, rgb: Iterable[int], end: str) -> None:
        self.reply(f"\x1b]{slot};rgb:{'/'.join(f'{part * 257:04x}' for part in rgb)}{end}".encode())

    def _set_mode(self, number: int, on: bool) -> None:
        if number in _KNOWN_MODES:
            (self._modes.add if on else self._modes.discard)(number)
        if number in (6, 7):
            (self._grid.set_mode if on else self._grid.reset_mode)(number, private=True)
        elif number in (47, 1047, 1049) and on != self.on_alt:
            old = self._grid
            new = self._grid = Grid(self.size.cols, self.size.rows, 0) if on else self._main
            new.mode, new.margins, new.tabstops = old.mode, old.margins, old.tabstops
            if on or number != 1049:
                new.cursor = copy.copy(old.cursor)

    def _set_pen(self, parameters: str) -> None:
        cursor = self._grid.cursor
        pen = {_number(code): code for code in _SGR_PARAMETER.findall(cursor.attrs.fg) if code}
        for code in _SGR_PARAMETER.findall(parameters):
            number = 24 if code == "4:0" else _number(code)
            family = next((f for f in (_FOREGROUNDS, _BACKGROUNDS) if number in f), _SGR_OFF.get(number, ()))
            pen = {n: kept for n, kept in pen.items() if number and n not in family}
            if _KEPT_SGR.fullmatch(code):
                pen[number] = code
        background = "".join(code for number, code in pen.items() if number in _BACKGROUNDS)
        cursor.attrs = ERASED._replace(fg=";".join(pen.values()), bg=background)

    def resize(self, size: Size) -> None:
        if (size.cols, size.rows) != (self.size.cols, self.size.rows):
            for grid in {self._main, self._grid}:
                grid.resize(size.rows, size.cols)
        self.size = size

    def set_colors(self, colors: Colors) -> None:
        self._colors = colors

    def compact(self) -> None:
        pass  # The history is kept as text already.

    @property
    def cursor(self) -> Cursor:
        cursor, last = self._grid.cursor, self.size.cols - 1
        return Cursor(min(cursor.x, last), cursor.y, cursor.x > last)

    @property
    def on_alt(self) -> bool:
        return self._grid is not self._main

    @property
    def kitty_flags(self) -> int:
        return self._grid.kitty_flags[-1] if self._grid.kitty_flags else 0

    @property
    def region(self) -> tuple[int, int]:
        return self._grid.region

    def mode(self, number: int, ansi: bool = False) -> bool:
        return number in (self._grid.mode if ansi else self._modes)

    def pen(self) -> bytes:
        grid = self._grid
        sgr = f"\x1b[0;{grid.cursor.attrs.fg}m" if grid.cursor.attrs.fg else ""
        g0 = "\x1b(0" if grid.g0_charset == charsets.VT100_MAP else ""
        return (
            sgr + g0 + ("\x1b)0\x0e" if grid.charset and grid.g1_charset == charsets.VT100_MAP else "")
        ).encode()

    def settings(self) -> bytes:
        other_keys = b"\x1b[>4;%dm" % self._modify_other_keys if self._modify_other_keys else b""
        return other_keys + (b"\x1b[%d q" % self._cursor_shape if self._cursor_shape else b"")

    def row(self, y: int) -> tuple[list[Cell], bool]:
        return self._grid.cells(y), False

    def primary(self) -> "PyteScreen":
        view = copy.copy(self)
        view._grid = self._main
        return view

    def mark(self, back: int = 0) -> Mark:
        return _CountedMark(self._main.scrolled - back)

    def rows_since(self, mark: Mark | None) -> int:
        return len(self._scrolled_off(mark))

    def _scrolled_off(self, since: Mark | None) -> list[tuple[bytes, str]]:
        count = self._main.scrolled - since.scrolled if isinstance(since, _CountedMark) else None
        return list(islice(reversed(self._main.history), count))[::-1]

    def history(self, since: Mark | None = None) -> bytes:
        return b"".join(styled + b"\r\n" for styled, _ in self._scrolled_off(since))

    def lines(self, since: Mark | None = None) -> list[str]:
        lines = [plain for _, plain in self._scrolled_off(since)] + self.primary().text()
        while lines and not lines[-1]:
            lines.pop()
        return lines

    def text(self) -> list[str]:
        return [row_text(self._grid.cells(y)) for y in range(self.size.rows)]


def _number(parameter: str) -> int:
    """Return the number that an escape sequence's parameter starts with, cut to five digits.

    No terminal reads more.
    """
    return int(re.split(r"[^0-9]", parameter, maxsplit=1)[0].lstrip("0")[:5] or 0)
