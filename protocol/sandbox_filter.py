"""Keeps a sandboxed agent from acting through the person's terminal, which is outside the sandbox.

Terminals take requests to read files, report the clipboard and run commands. All of them are control strings,
and each terminal has its own, so only the strings that are known to be harmless pass.
"""

import re
from collections.abc import Callable

from protocol.splitter import Splitter

_TEXT = r"[^\x00-\x1f\x7f]*+"
_BASE64 = r"[A-Za-z0-9+/=]*+"
_COMMANDS = (
    rf"[0128];{_TEXT}",  # Titles and links.
    r"(?:4|1[0-9]|2[12]|104|11[0-9])(?:;[ -~]*+)?",  # Colours, and the pointer's shape.
    rf"9;(?:4;[\d;]*+|(?!\d++(?:;|[\x07\x1b])){_TEXT})",  # ConEmu's other numbers here can run a program.
    rf"99;(?:[adeiopuw]=[\w,.+-]*+:?)*+;{_TEXT}",  # These are kitty's notifications, without icons.
    rf"(?:66|133|777;notify|7501|7591);{_TEXT}",  # Sized text, prompt marks, notifications and status.
    rf"52;\w*+;{_BASE64}",  # This writes to the clipboard.
    # Without `inline=1`, iTerm2 would save the image as a download.
    r"1337;File=(?=(?:[^:\x07\x1b]*;)?inline=1[;:])"
    rf"(?:(?:inline=1|(?:name|size|width|height|preserveAspectRatio)=[\w+/=%]*+)(?:;|(?=:)))*+:{_BASE64}",
)
_HARMLESS = re.compile(
    rf"\x1b\](?:{'|'.join(_COMMANDS)})(?:\x07|\x1b\\)"
    r"|\x1bP(?:[$+]|[\d;]*+)q[ -~\r\n]*+\x1b\\"  # Queries that the screen model answers, and sixel images.
    # kitty's images pass only if their data is in the sequence, and not in a file or in shared memory.
    rf"|\x1b_G(?:(?:t=d|[a-su-zA-Z]=-?\w++)(?:,|(?=[;\x1b])))*+(?:;{_BASE64})?\x1b\\",
    re.ASCII,
)
_CLIPBOARD_QUERY = re.compile(rb"\x1b\]52;\w*+;\?(?:\x07|\x1b\\)")
# This matches a control string, or the ESC of a malformed sequence, which terminals read in different ways.
# A string ends at any ESC, so what tmux's or screen's passthrough wraps is judged by itself.
_SUSPECT = re.compile(
    rb"\x1b(?!\[[0-?]*+[ -/]*+[@-~]|[ -/]++[0-~]|[0-OQ-WYZ\\`-jl-~])"
    rb"(?:\][^\x07\x18\x1a\x1b]*+(?:\x07|\x1b\\)?|[PX^_][^\x18\x1a\x1b]*+(?:\x1b\\)?|k[ -~]*+\x1b\\)?"
)
# A C1 control can begin a string with no ESC. Its first byte alone could join a later byte to make one.
_C1_CONTROL = re.compile(rb"\xc2(?![\xa0-\xbf])[\x80-\x9f]?")


class SandboxSplitter(Splitter):
    """Cuts a sandboxed agent's output between escape sequences, and drops those unsafe for a terminal."""

    def __init__(self, may_read_clipboard: Callable[[], bool] = lambda: False) -> None:
        super().__init__()
        self._may_read_clipboard = may_read_clipboard

    def feed(self, data: bytes) -> bytes:
        whole = super().feed(data)
        if b"\xc2" in whole:
            whole = _C1_CONTROL.sub(b"", whole)
        return _SUSPECT.sub(self._if_allowed, whole) if b"\x1b" in whole else whole

    def _if_allowed(self, found: re.Match[bytes]) -> bytes:
        sequence = found[0]
        if _CLIPBOARD_QUERY.fullmatch(sequence):
            return sequence if self._may_read_clipboard() else b""
        try:
            return sequence if _HARMLESS.fullmatch(sequence.decode()) else b""
        except UnicodeDecodeError:
            return b""
