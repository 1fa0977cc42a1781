"""Implements the screen model on libghostty-vt. Its C API is alpha, so every use of it is in this module."""

import re
import weakref
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pyghostty import GhosttyError, Terminal, ffi, lib
from pyghostty._ffi import check
from pyghostty.core import init_sized

from graithd.terminal.screen import DEFAULT_BACKGROUND, DEFAULT_FOREGROUND, Cell, Cursor, Mark
from protocol.messages.sessions import Colors
from protocol.messages.terminal import Size

_BYTES_PER_CELL = 9
_ATTRIBUTES = {"bold": 1, "faint": 2, "italic": 3, "blink": 5, "inverse": 7, "invisible": 8}
_ATTRIBUTES |= {"strikethrough": 9, "overline": 53}
_MAY_LEAVE_ALT = re.compile(rb"\x1b(?:\[\?[\d;]*+l|c)")
_QUERIES_GHOSTTY_IGNORES = re.compile(rb"\x1b\[\?(6n|4m)")


class _TrackedMark(Mark):
    # Only the active screen's rows can be tracked, so a mark made on the alternate one waits for its place.
    def __init__(self, back: int) -> None:
        self.back = back
        self.ref: Any = None


class GhosttyScreen:
    def __init__(self, size: Size, scrollback: int) -> None:
        self.reply: Callable[[bytes], object] = lambda data: None
        self._scrollback = scrollback
        self._size = size
        self._waiting_marks: weakref.WeakSet[_TrackedMark] = weakref.WeakSet()
        self._terminal = Terminal(size.cols, size.rows)
        self._handle = self._terminal._t[0]
        # The proxy is weak, so that the native terminal is freed at once, and not by a later garbage
        # collection.
        this = weakref.proxy(self)
        self._terminal.on_reply(lambda data: this.reply(data))
        self._callbacks = {
            "SIZE": ffi.callback("GhosttyTerminalSizeFn", lambda _t, _u, out: this._report_size(out)),
            "COLOR_SCHEME": ffi.callback(
                "GhosttyTerminalColorSchemeFn", lambda _t, _u, o: this._report_color_scheme(o)
            ),
        }
        for option, callback in self._callbacks.items():
            self._set(option, callback)
        self._set("SCROLLBACK_MAX_LINES", ffi.NULL)
        # Images and glyphs are for the viewer's terminal to accept, and to answer for.
        self._set("KITTY_IMAGE_STORAGE_LIMIT", ffi.new("uint64_t*", 0))
        self._set("GLYPH_PROTOCOL", ffi.new("bool*", False))
        # No program can ask for this shape, so it means that the viewer's own default applies.
        self._set("DEFAULT_CURSOR_STYLE", ffi.new("int*", lib.GHOSTTY_TERMINAL_CURSOR_STYLE_BLOCK_HOLLOW))
        self._set("MODE_DEFAULT", ffi.new("GhosttyTerminalModeConfig*", {"mode": 1007, "value": False}))
        self.resize(size)
        self.set_colors(Colors())

    def feed(self, data: bytes) -> None:
        start = 0
        for sequence in _MAY_LEAVE_ALT.finditer(data) if self._waiting_marks else ():
            self._write(data[start : sequence.end()])
            start = sequence.end()
            while self._waiting_marks and not self.on_alt:
                self._place(self._waiting_marks.pop())
        self._write(data[start:])

    def _write(self, data: bytes) -> None:
        start = 0
        for query in _QUERIES_GHOSTTY_IGNORES.finditer(data) if b"\x1b" in data else ():
            self._terminal.feed(data[start : query.end()])
            start = query.end()
            if query[1] == b"6n":
                top = self.region[0] if self.mode(6) else 0
                self.reply(b"\x1b[?%d;%dR" % (self.cursor.y - top + 1, self.cursor.x + 1))
            else:
                self.reply(self._state_sequences("keyboard") or b"\x1b[>4;0m")
        self._terminal.feed(data[start:])

    def resize(self, size: Size) -> None:
        self._size = size
        limit = (self._scrollback + size.rows) * size.cols * _BYTES_PER_CELL if self._scrollback else 0
        self._terminal.resize(size.cols, size.rows, size.cell_width or 8, size.cell_height or 16)
        self._set("SCROLLBACK_MAX_BYTES", ffi.new("size_t*", limit))

    def set_colors(self, colors: Colors) -> None:
        self._set("COLOR_FOREGROUND", ffi.new("GhosttyColorRgb*", colors.foreground or DEFAULT_FOREGROUND))
        self._set("COLOR_BACKGROUND", ffi.new("GhosttyColorRgb*", colors.background or DEFAULT_BACKGROUND))
        palette = ffi.new("GhosttyColorRgb[256]")
        lib.ghostty_color_palette_default(palette)
        for index, color in colors.palette.items():
            palette[index] = color
        self._set("COLOR_PALETTE", palette)

    def compact(self) -> None:
        result = ffi.new("GhosttyTerminalCompressionResult*")
        lib.ghostty_terminal_compress(self._handle, lib.GHOSTTY_TERMINAL_COMPRESSION_MODE_FULL, result)

    @property
    def size(self) -> Size:
        return self._size

    @property
    def cursor(self) -> Cursor:
        x, y = self._terminal.cursor
        return Cursor(x, y, self._terminal.get("cursor_pending_wrap", "bool"))

    @property
    def on_alt(self) -> bool:
        return bool(self._terminal.get("active_screen", "int"))

    @property
    def title(self) -> str:
        title = self._terminal.get("title", "GhosttyString")
        return bytes(ffi.buffer(title.ptr, title.len)).decode(errors="replace") if title.len else ""

    @property
    def kitty_flags(self) -> int:
        return int(self._terminal.get("kitty_keyboard_flags", "uint8_t"))

    @property
    def region(self) -> tuple[int, int]:
        found = re.search(rb"\[(\d+);(\d+)r", self._state_sequences("scrolling_region"))
        return (int(found[1]) - 1, int(found[2]) - 1) if found else (0, self._size.rows - 1)

    def mode(self, number: int, ansi: bool = False) -> bool:
        return bool(self._terminal.mode(number, ansi))

    def pen(self) -> bytes:
        style = init_sized("GhosttyStyle")
        lib.ghostty_terminal_get(self._handle, lib.GHOSTTY_TERMINAL_DATA_CURSOR_STYLE, style)
        rest = self._state_sequences("hyperlink", "charsets").replace(b"\x1b(B", b"").replace(b"\x1b)B", b"")
        return (f"\x1b[0;{sgr}m".encode() if (sgr := _sgr(style)) else b"") + rest

    def settings(self) -> bytes:
        tabs = self._state_sequences("tabstops")
        stops = [int(x) for x in re.findall(rb"\[(\d+)G", tabs)]
        custom_tabs = b"" if stops == list(range(9, 9 + 8 * len(stops), 8)) else tabs
        return self._state_sequences("keyboard") + custom_tabs + self._cursor_shape() + self._changed_colors()

    def row(self, y: int) -> tuple[list[Cell], bool]:
        ref, raw, style = self._terminal.ref(0, y), ffi.new("GhosttyCell*"), init_sized("GhosttyStyle")
        styles = {0: ""}
        cells = []
        for ref.x in range(self._terminal.get("cols")):
            lib.ghostty_grid_ref_cell(ref, raw)
            cell, style_id, clustered, linked = _decode_cell(raw[0])
            if style_id or clustered or linked:
                if style_id not in styles:
                    lib.ghostty_grid_ref_style(ref, style)
                    styles[style_id] = _sgr(style)
                text = _cluster(ref) if clustered else cell.text
                cell = Cell(text, cell.sgr or styles[style_id], _link(ref) if linked else "", cell.width)
            cells.append(cell)
        row, wraps = ffi.new("GhosttyRow*"), ffi.new("bool*")
        lib.ghostty_grid_ref_row(ref, row)
        lib.ghostty_row_get(row[0], lib.GHOSTTY_ROW_DATA_WRAP, wraps)
        return cells, wraps[0]

    def primary(self) -> "GhosttyScreen":
        if not self.on_alt:
            return self
        copy = GhosttyScreen(self._size, self._scrollback)
        try:
            copy._load(self._allocated(lib.ghostty_snapshot_encode_alloc, self._handle))
        except GhosttyError:
            return copy  # Encoding fails after a rare resize. A blank screen is better than a failed attach.
        copy._terminal.feed(b"\x1b[?1049l" if self.mode(1049) else b"\x1b[?47l")
        return copy

    def _load(self, snapshot: bytes) -> None:
        decoder, loaded = ffi.new("GhosttySnapshotDecoder*"), ffi.new("GhosttyTerminal*")
        check(lib.ghostty_snapshot_decoder_new_buf(ffi.NULL, decoder, snapshot, len(snapshot)), "decoder")
        try:
            check(lib.ghostty_snapshot_decoder_decode(decoder[0], loaded), "decode")
        finally:
            lib.ghostty_snapshot_decoder_free(decoder[0])
        self._terminal.close()
        self._terminal._t = loaded
        self._handle = ffi.gc(loaded[0], lib.ghostty_terminal_free)

    def mark(self, back: int = 0) -> Mark:
        mark = _TrackedMark(back)
        if self.on_alt:
            self._waiting_marks.add(mark)
        else:
            self._place(mark)
        return mark

    def _place(self, mark: _TrackedMark) -> None:
        ref = ffi.new("GhosttyTrackedGridRef*")
        point = {"tag": lib.GHOSTTY_POINT_TAG_SCREEN, "value": {"y": self._row_of(mark)}}
        place = ffi.new("GhosttyPointS*", point)
        check(_track(self._handle, place[0], ref), "track")
        # The closure keeps the terminal alive for as long as one of its references.
        mark.ref = ffi.gc(ref[0], lambda ref, _=self._terminal: lib.ghostty_tracked_grid_ref_free(ref))

    def _row_of(self, mark: Mark | None) -> int:
        """Return a mark's row, counted from the oldest row of history. A row that is gone gives 0."""
        if not isinstance(mark, _TrackedMark):
            return 0
        if mark.ref is None:
            return max(0, self._history_rows() - mark.back)
        point = ffi.new("GhosttyPointCoordinate*")
        gone = lib.ghostty_tracked_grid_ref_point(mark.ref, lib.GHOSTTY_POINT_TAG_SCREEN, point)
        return 0 if gone else min(int(point.y), self._history_rows())

    def rows_since(self, mark: Mark | None) -> int:
        primary = self.primary()
        return primary._history_rows() - primary._row_of(mark)

    def _history_rows(self) -> int:
        return int(self._terminal.get("scrollback_rows", "size_t"))

    def history(self, since: Mark | None = None) -> bytes:
        if self.on_alt:
            return self.primary().history(since)
        first, end = self._row_of(since), self._history_rows()
        # The formatter drops blank rows at the end.
        last = next((y for y in reversed(range(first, end)) if self._format(y, y, styled=True)), first - 1)
        styled = self._format(first, last, styled=True) + b"\x1b[0m\r\n" if last >= first else b""
        return styled + b"\r\n" * (end - 1 - last)

    def lines(self, since: Mark | None = None) -> list[str]:
        if self.on_alt:
            return self.primary().lines(since)
        text = self._format(self._row_of(since), self._history_rows() + self._size.rows - 1).rstrip()
        return [line.rstrip() for line in text.decode(errors="replace").split("\n")] if text else []

    def text(self) -> list[str]:
        rows = [row.rstrip() for row in self._terminal.text().split("\n")]
        return rows + [""] * (self._size.rows - len(rows))

    def _format(self, first: int, last: int, styled: bool = False) -> bytes:
        options = init_sized("GhosttyFormatterTerminalOptions")
        options.emit = lib.GHOSTTY_FORMATTER_FORMAT_VT if styled else lib.GHOSTTY_FORMATTER_FORMAT_PLAIN
        options.unwrap = True
        selection = options.selection = init_sized("GhosttySelection")
        selection.start = self._terminal.ref(0, first, "screen")[0]
        selection.end = self._terminal.ref(self._terminal.get("cols") - 1, last, "screen")[0]
        return self._run_formatter(options)

    def _state_sequences(self, *names: str) -> bytes:
        """Return the sequences that restore the named parts of the terminal's state.

        The formatter emits them only together with some text, so that text is formatted alone too, and
        removed.
        """
        options = init_sized("GhosttyFormatterTerminalOptions")
        options.emit = lib.GHOSTTY_FORMATTER_FORMAT_VT
        selection = options.selection = init_sized("GhosttySelection")
        selection.start = selection.end = self._terminal.ref(0, 0)[0]
        text = self._run_formatter(options)
        for name in names:
            setattr(options.extra if hasattr(options.extra, name) else options.extra.screen, name, True)
        both = self._run_formatter(options)
        return both.removesuffix(text) if names == ("tabstops",) else both.removeprefix(text)

    def _run_formatter(self, options: Any) -> bytes:
        formatter = ffi.new("GhosttyFormatter*")
        check(lib.ghostty_formatter_terminal_new(ffi.NULL, formatter, self._handle, options[0]), "formatter")
        try:
            return self._allocated(lib.ghostty_formatter_format_alloc, formatter[0])
        finally:
            lib.ghostty_formatter_free(formatter[0])

    @staticmethod
    def _allocated(produce: Any, source: Any) -> bytes:
        data, length = ffi.new("uint8_t**"), ffi.new("size_t*")
        check(produce(source, ffi.NULL, data, length), "encode")
        result = bytes(ffi.buffer(data[0], length[0])) if length[0] else b""
        lib.ghostty_free(ffi.NULL, data[0], length[0])
        return result

    def _cursor_shape(self) -> bytes:
        state, shape = ffi.new("GhosttyRenderState*"), ffi.new("int*")
        check(lib.ghostty_render_state_new(ffi.NULL, state), "render state")
        lib.ghostty_render_state_update(state[0], self._handle)
        lib.ghostty_render_state_get(state[0], lib.GHOSTTY_RENDER_STATE_DATA_CURSOR_VISUAL_STYLE, shape)
        lib.ghostty_render_state_free(state[0])
        blinking = {
            lib.GHOSTTY_RENDER_STATE_CURSOR_VISUAL_STYLE_BLOCK: 1,
            lib.GHOSTTY_RENDER_STATE_CURSOR_VISUAL_STYLE_UNDERLINE: 3,
            lib.GHOSTTY_RENDER_STATE_CURSOR_VISUAL_STYLE_BAR: 5,
        }.get(shape[0])
        return b"\x1b[%d q" % (blinking + (not self.mode(12))) if blinking else b""

    def _changed_colors(self) -> bytes:
        changes = []
        for name, osc in ("FOREGROUND", "10"), ("BACKGROUND", "11"), ("CURSOR", "12"), ("PALETTE", "4;{}"):
            now, usual = self._colors(name), self._colors(f"{name}_DEFAULT")
            changes += [
                f"\x1b]{osc.format(at // 3)};rgb:{now[at : at + 3].hex('/')}\x1b\\"
                for at in range(0, len(now), 3)
                if now[at : at + 3] != usual[at : at + 3]
            ]
        return "".join(changes).encode()

    def _colors(self, name: str) -> bytes:
        colors = ffi.new("GhosttyColorRgb[]", 256 if name.startswith("PALETTE") else 1)
        unset = lib.ghostty_terminal_get(
            self._handle, getattr(lib, f"GHOSTTY_TERMINAL_DATA_COLOR_{name}"), colors
        )
        return b"" if unset else bytes(ffi.buffer(colors))

    def _set(self, option: str, value: Any) -> None:
        check(
            lib.ghostty_terminal_set(self._handle, getattr(lib, f"GHOSTTY_TERMINAL_OPT_{option}"), value),
            option,
        )

    def _report_size(self, out: Any) -> bool:
        out[0] = (self._size.rows, self._size.cols, self._size.cell_width or 8, self._size.cell_height or 16)
        return True

    def _report_color_scheme(self, out: Any) -> bool:
        light = sum(self._colors("BACKGROUND")) > 3 * 127
        out[0] = lib.GHOSTTY_COLOR_SCHEME_LIGHT if light else lib.GHOSTTY_COLOR_SCHEME_DARK
        return True


# cffi cannot pass a union by value; pyghostty declares `GhosttyPointS` with the same layout.
_track = ffi.cast(
    "GhosttyResult(*)(GhosttyTerminal, GhosttyPointS, GhosttyTrackedGridRef*)",
    ffi.addressof(lib, "ghostty_terminal_grid_ref_track"),
)


@lru_cache(maxsize=8192)
def _decode_cell(raw: int) -> tuple[Cell, int, bool, bool]:
    """Decode one of libghostty's packed cells.

    Return the cell without its style, the style's id, whether it has more code points, and whether it has a
    link.
    """

    def get(name: str, ctype: str) -> Any:
        out = ffi.new(f"{ctype}*")
        lib.ghostty_cell_get(raw, getattr(lib, f"GHOSTTY_CELL_DATA_{name}"), out)
        return out[0]

    content, codepoint = get("CONTENT_TAG", "int"), get("CODEPOINT", "uint32_t")
    width = {lib.GHOSTTY_CELL_WIDE_NARROW: 1, lib.GHOSTTY_CELL_WIDE_WIDE: 2}.get(get("WIDE", "int"), 0)
    if content == lib.GHOSTTY_CELL_CONTENT_BG_COLOR_PALETTE:
        cell = Cell("", _palette_sgr(40, get("COLOR_PALETTE", "uint8_t")))
    elif content == lib.GHOSTTY_CELL_CONTENT_BG_COLOR_RGB:
        cell = Cell("", _rgb_sgr(40, get("COLOR_RGB", "GhosttyColorRgb")))
    else:
        cell = Cell(chr(codepoint) if codepoint else "", width=width)
    clustered = content == lib.GHOSTTY_CELL_CONTENT_CODEPOINT_GRAPHEME
    return cell, get("STYLE_ID", "uint16_t"), clustered, get("HAS_HYPERLINK", "bool")


def _read_array(read: Any, ref: Any, ctype: str) -> Any:
    length = ffi.new("size_t*")
    read(ref, ffi.NULL, 0, length)
    values = ffi.new(f"{ctype}[]", length[0])
    read(ref, values, length[0], length)
    return values


def _cluster(ref: Any) -> str:
    return "".join(map(chr, _read_array(lib.ghostty_grid_ref_graphemes, ref, "uint32_t")))


def _link(ref: Any) -> str:
    return bytes(_read_array(lib.ghostty_grid_ref_hyperlink_uri, ref, "uint8_t")).decode(errors="replace")


def _sgr(style: Any) -> str:
    codes = [str(code) for name, code in _ATTRIBUTES.items() if getattr(style, name)]
    if style.underline:
        codes.append("4" if style.underline == 1 else f"4:{style.underline}")
    for base, color in (30, style.fg_color), (40, style.bg_color), (50, style.underline_color):
        if color.tag == lib.GHOSTTY_STYLE_COLOR_PALETTE:
            codes.append(_palette_sgr(base, color.value.palette))
        elif color.tag == lib.GHOSTTY_STYLE_COLOR_RGB:
            codes.append(_rgb_sgr(base, color.value.rgb))
    return ";".join(codes)


def _palette_sgr(base: int, index: int) -> str:
    if index >= 16 or base == 50:
        return f"{base + 8};5;{index}"
    return str(base + index if index < 8 else base + 60 + index - 8)


def _rgb_sgr(base: int, color: Any) -> str:
    return f"{base + 8};2;{color.r};{color.g};{color.b}"


def _parse_c_types() -> None:
    """Use a throwaway screen, so that no session has to wait while cffi parses the names of C types.

    cffi takes several milliseconds over each name the first time that it meets it, and there are dozens.
    """
    screen = GhosttyScreen(Size(2, 1), scrollback=10)
    screen.feed(b"\x1b[1ma\r\nb")
    _ = screen.row(0), screen.pen(), screen.settings(), screen.history(screen.mark()), screen.text()
    _ = screen.mode(6), screen.cursor, screen.title, screen.kitty_flags


_parse_c_types()
