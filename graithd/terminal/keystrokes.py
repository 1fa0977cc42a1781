"""Classifies terminal input by what it does to an agent's prompt: types, submits, escapes or cancels."""

import re
from enum import Enum, auto

# This matches input that is not a key press: focus and mouse reports, answers to queries, and key releases.
_NO_KEY = re.compile(
    rb"\x1b(?:\[(?:[IO]|<[\d;]+[Mm]|\?[\d;$]*[a-z]|[\d:]*;\d+:3[A-Zu~])|[\]P_][^\x07\x1b]*(?:\x07|\x1b\\))"
)


def _last_key_pattern(legacy: bytes, code: int, modifiers: bytes) -> re.Pattern[bytes]:
    """Return a pattern for input that ends with a key, in its legacy, kitty or modifyOtherKeys encoding.

    The legacy byte does not count after ESC or a backslash, where Enter only begins a new line.
    """
    forms = rb"(?<![\x1b\\])%s|\x1b\[%d%s(?::1)?u|\x1b\[27%s;%d~" % (legacy, code, modifiers, modifiers, code)
    return re.compile(rb"(?:%s)\Z" % forms)


_PLAIN, _CTRL = rb"(?:;(?:1|65|129|193))?", rb";(?:5|69|133|197)"


class KeyEffect(Enum):
    NONE = auto()
    TEXT = auto()
    ENTER = auto()
    ESCAPE = auto()
    CANCEL = auto()


_LAST_KEYS = {
    KeyEffect.ENTER: _last_key_pattern(rb"\r", 13, _PLAIN),
    KeyEffect.ESCAPE: _last_key_pattern(rb"\A\x1b", 27, _PLAIN),
    KeyEffect.CANCEL: _last_key_pattern(rb"\x03", 99, _CTRL),
}


def classify_keys(data: bytes) -> KeyEffect:
    """Return what the last key in `data` does. Input with no key press in it gives `NONE`."""
    if len(data) == 1 and data >= b" ":
        return KeyEffect.TEXT
    if not (data := _NO_KEY.sub(b"", data[-4096:])):
        return KeyEffect.NONE
    return next((keys for keys, pattern in _LAST_KEYS.items() if pattern.search(data)), KeyEffect.TEXT)
