"""Parses keys as config.toml names them: `d`, `R`, `ctrl+b`, `alt+a`, `ctrl+space`."""

from typing import NamedTuple

_NAMED = {"space": " ", "tab": "\t", "enter": "\r", "esc": "\x1b"}
_CONTROL_BYTES = {chr(code + 0x40).lower(): code for code in range(0x20)} | {" ": 0}


class Key(NamedTuple):
    char: str
    ctrl: bool = False
    alt: bool = False

    @property
    def legacy(self) -> bytes:
        """The bytes that a terminal sends for this key when no keyboard protocol, such as kitty's, is on."""
        plain = bytes([_CONTROL_BYTES[self.char]]) if self.ctrl else self.char.encode()
        return b"\x1b" + plain if self.alt else plain


def parse_key(text: str) -> Key:
    *modifiers, name = text.split("+") if not text.endswith("+") else [*text.split("+")[:-2], "+"]
    held = {modifier.lower() for modifier in modifiers}
    char = _NAMED.get(name.lower(), name.lower() if "ctrl" in held else name)
    if len(char) != 1 or held - {"ctrl", "alt"} or ("ctrl" in held and char not in _CONTROL_BYTES):
        raise ValueError(f"{text!r} is not a key such as d, ctrl+b, alt+a or ctrl+space")
    return Key(char, "ctrl" in held, "alt" in held)
