"""Splits what a terminal sends into input for the agent, prefix commands and the terminal's own reports."""

import re
from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

from protocol.keys import Key, parse_key

ESCAPE_TIMEOUT = 0.025  # A lone Esc is a key if nothing follows this soon.
SEQUENCE_TIMEOUT = 0.5
PASTE_TIMEOUT = 5.0  # A paste whose end marker was lost must not disable the prefix key for good.

PASTE_START, PASTE_END = b"\x1b[200~", b"\x1b[201~"
_TOKEN = re.compile(
    rb"\x1b\[M[ -\xff]{3}|\x1b\[[0-?]*[ -/]*[@-~]|\x1bO[@-~]|\x1b\](?:4|1[01]);[ -~]*(?:\x07|\x1b\\)"
    rb"|\x1b?(?:[\xc0-\xff][\x80-\xbf]*|[^\x1b])|\x1b"
)
_UNFINISHED = re.compile(rb"\x1b(?:\[[0-?]{0,64}|\](?:1|(?:4|1[01])(?:;[ -~]{0,64}\x1b?)?)?)?\Z")
_KITTY = re.compile(rb"\x1b\[(\d{1,7})(?::(\d{0,7}))?(?::(\d{1,7}))?(?:;(\d{0,3})(?::(\d))?)?(?:;[\d:]*)?u")
_OTHER_KEYS = re.compile(rb"\x1b\[27;(\d{1,3});(\d{1,7})~")
# This matches focus, mouse and other reports, and the releases of function keys.
_NOT_A_KEY = re.compile(rb"\x1b\[(?:[IO]|[<?].*|M...|\d+;\d+:3[A-Z~])", re.DOTALL)
_CURSOR = re.compile(rb"\x1b\[(\d{1,4});\d+R")
_COLOR = re.compile(rb"\x1b\](?:4;(\d{1,2})|(1[01]));rgba?:" + b"/".join([rb"([\da-fA-F]{1,4})"] * 3))
_SHIFT, _ALT, _CTRL, _LOCKS = 1, 2, 4, 64 | 128
_PRESS, _REPEAT, _RELEASE = 1, 2, 3
_MODIFIER_KEYS = {*range(57358, 57361), *range(57441, 57455)}


class PrefixCommand(NamedTuple):
    """The prefix key followed by a bound key. `action` is the binding's name in `[keybindings]`."""

    action: str


class CursorReport(NamedTuple):
    """The terminal's answer to a query for the cursor's position. Rows count from 0."""

    row: int


class ColorReport(NamedTuple):
    """The terminal's answer to a query for one of its colours."""

    slot: int | str  # This is a palette index, "foreground" or "background".
    rgb: tuple[int, int, int]


ParsedInput = bytes | PrefixCommand | CursorReport | ColorReport


class _KeyEvent(NamedTuple):
    """A key's press, repeat or release, as the kitty protocol or xterm's modifyOtherKeys reports it."""

    key: Key | None  # This is None if no binding could name the key with its modifiers.
    code: int
    event: int = _PRESS


class KeyParser:
    """Splits terminal input into bytes for the agent, prefix commands and terminal reports.

    The parser does no I/O. Its caller must call `expire` when no input has come for `timeout` seconds.
    """

    def __init__(self, bindings: dict[str, str]) -> None:
        self.expecting_cursor = False
        self._incomplete = b""
        self._after_prefix = False
        self._paste_tail: bytes | None = None
        self._swallowed: set[int] = set()  # These are the codes of keys whose press the agent never saw.
        self._passed_prefix = False
        self.bind(bindings)

    def bind(self, bindings: dict[str, str]) -> None:
        keys = {action: parse_key(key) for action, key in bindings.items()}
        self._prefix = keys.pop("prefix")
        self._prefix_bytes = self._prefix.legacy
        self._actions = {key.legacy: action for action, key in keys.items()}

    @property
    def timeout(self) -> float | None:
        """The seconds to wait for the rest of an unfinished escape sequence or paste, if there is one."""
        if self._paste_tail is not None:
            return PASTE_TIMEOUT
        return (
            (ESCAPE_TIMEOUT if len(self._incomplete) == 1 else SEQUENCE_TIMEOUT) if self._incomplete else None
        )

    def feed(self, data: bytes) -> list[ParsedInput]:
        """Parse more terminal input, and return the bytes for the agent, prefix commands and reports in it.

        An unfinished escape sequence at its end is kept for the next call.
        """
        plain = not (self._incomplete or self._after_prefix) and self._paste_tail is None
        if plain and b"\x1b" not in data and self._prefix_bytes not in data:
            return [data]
        data, self._incomplete = self._incomplete + data, b""
        events: list[ParsedInput] = []
        at = 0
        while at < len(data):
            if self._paste_tail is not None:
                end = at + self._paste_length(self._paste_tail, data[at:])
                events.append(data[at:end])
                at = end
            elif _UNFINISHED.match(data, at):
                self._incomplete = data[at:]
                break
            else:
                token = _TOKEN.match(data, at)
                assert token
                events += self._interpret(token[0])
                at = token.end()
        return _join_bytes(events)

    def expire(self) -> list[ParsedInput]:
        """Stop waiting for the rest of an escape sequence or paste, and parse what has come so far."""
        incomplete, self._incomplete, self._paste_tail = self._incomplete, b"", None
        return self._interpret(incomplete) if incomplete else []

    def unparse(self, events: Iterable[ParsedInput]) -> bytes:
        """Turn results of `feed` back into the bytes that were typed, so that another reader can have them.

        Any unfinished input is appended, and the parser forgets it. The terminal's reports are dropped.
        """
        keys = {
            PrefixCommand(action): self._prefix_bytes + key for key, action in self._actions.items() if key
        }
        typed = b"".join(
            e if isinstance(e, bytes) else keys[e] if isinstance(e, PrefixCommand) else b"" for e in events
        )
        if self._after_prefix:
            typed += self._prefix_bytes
        typed += self._incomplete
        self._after_prefix, self._incomplete, self._paste_tail = False, b"", None
        return typed

    def _paste_length(self, tail: bytes, data: bytes) -> int:
        """Return how many bytes of `data` belong to the current paste, and record whether the paste goes on.

        `tail` is the end of the previous chunk, since the paste's end marker may be split between the two.
        """
        found = (tail + data).find(PASTE_END)
        self._paste_tail = (tail + data)[1 - len(PASTE_END) :] if found < 0 else None
        return len(data) if found < 0 else found + len(PASTE_END) - len(tail)

    def _interpret(self, token: bytes) -> list[ParsedInput]:
        if token == PASTE_START:
            self._paste_tail, self._after_prefix = b"", False
        elif self.expecting_cursor and (cursor := _CURSOR.fullmatch(token)):
            self.expecting_cursor = False
            return [CursorReport(max(0, int(cursor[1]) - 1))]
        elif token.startswith((b"\x1b]4;", b"\x1b]10;", b"\x1b]11;")):
            return _color_report(token)  # The daemon answers the agent's colour queries, so this is ours.
        elif key_event := _decode(token):
            return self._interpret_key_event(token, key_event)
        elif not _NOT_A_KEY.fullmatch(token):
            return self._interpret_press(token, token)
        return [token]

    def _interpret_key_event(self, token: bytes, key_event: _KeyEvent) -> list[ParsedInput]:
        """Return what a kitty or modifyOtherKeys key event gives: bytes for the agent, a command or nothing.

        If a key's press was kept from the agent, so are its repeats and its release.
        """
        is_prefix = key_event.key == self._prefix
        if key_event.code in _MODIFIER_KEYS:
            return [] if self._after_prefix else [token]
        if key_event.event != _PRESS:
            swallow = key_event.code in self._swallowed or (is_prefix and not self._passed_prefix)
            if key_event.event == _RELEASE:
                self._swallowed.discard(key_event.code)
            if key_event.event == _REPEAT and is_prefix and swallow:
                self._after_prefix = True
            return [] if swallow else [token]
        events = self._interpret_press(token, _legacy(key_event.key))
        (self._swallowed.discard if events == [token] else self._swallowed.add)(key_event.code)
        return events

    def _interpret_press(self, token: bytes, legacy: bytes | None) -> list[ParsedInput]:
        """Return what a key press gives: bytes for the agent, a command if it follows the prefix, or nothing.

        `legacy` is the key's traditional encoding, by which bindings are looked up.
        """
        is_prefix = legacy == self._prefix_bytes
        if not self._after_prefix:
            if token == b"\x1b" + self._prefix_bytes:  # Esc was pressed, and the prefix right after it.
                self._after_prefix = True
                return [b"\x1b"]
            self._after_prefix = is_prefix
            self._passed_prefix &= not is_prefix
            return [] if is_prefix else [token]
        self._after_prefix = False
        if is_prefix:
            self._passed_prefix = True
            return [token]
        if token.isascii() and len(token) == 1:
            # A key whose press came as plain text may still send its release as a kitty sequence.
            self._swallowed.add(token.lower()[0])
        return [PrefixCommand(self._actions[legacy])] if legacy in self._actions else []


def _decode(token: bytes) -> _KeyEvent | None:
    """Decode a kitty or modifyOtherKeys sequence. Return None for any other token."""
    if kitty := _KITTY.fullmatch(token):
        code, shifted, base, modifiers, event = (int(group or 0) for group in kitty.groups())
    elif other := _OTHER_KEYS.fullmatch(token):
        modifiers, code, shifted, base, event = int(other[1]), int(other[2]), 0, 0, _PRESS
    else:
        return None
    held = max(modifiers - 1, 0) & ~_LOCKS
    # On a Cyrillic layout, say, the base is the Latin letter on the same key.
    point = shifted if shifted and held & _SHIFT else base if base and code > 0x7F else code
    known = (
        point < 0xD800 and not held & ~(_SHIFT | _ALT | _CTRL) and held & (_SHIFT | _CTRL) != _SHIFT | _CTRL
    )
    char = (chr(point).upper() if held & _SHIFT else chr(point)) if known else ""
    return _KeyEvent(
        Key(char, bool(held & _CTRL), bool(held & _ALT)) if known else None, code, event or _PRESS
    )


def _legacy(key: Key | None) -> bytes | None:
    try:
        return key.legacy if key else None
    except KeyError:  # Some keys, such as ctrl+1, have no traditional encoding.
        return None


def _color_report(token: bytes) -> list[ParsedInput]:
    found = _COLOR.match(token)
    if not found:
        return []
    red, green, blue = (int(part, 16) * 255 // (16 ** len(part) - 1) for part in found.groups()[2:])
    slot = int(found[1]) if found[1] else "foreground" if found[2] == b"10" else "background"
    return [ColorReport(slot, (red, green, blue))]


def _join_bytes(events: list[ParsedInput]) -> list[ParsedInput]:
    """Join neighbouring `bytes` items, so that the keys of one read go to the daemon in one write."""
    joined: list[ParsedInput] = []
    for is_input, group in groupby(events, lambda event: isinstance(event, bytes)):
        run = list(group)
        joined += [b"".join(event for event in run if isinstance(event, bytes))] if is_input else run
    return joined
