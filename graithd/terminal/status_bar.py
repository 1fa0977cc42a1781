"""Composes and draws the status bar, the one line that graith adds to an attached session."""

from typing import NamedTuple

from wcwidth import wcswidth

from protocol.messages.sessions import Session
from protocol.text import inert_line

# The greys are fixed, so that the bar can be read on light and dark terminals alike.
_BASE_STYLE = "0;48;5;236;38;5;252"
_NAME, _DIM, _GOOD, _NOTE, _BAD = "1;38;5;255", "38;5;247", "38;5;114", "1;38;5;221", "1;38;5;210"
_SETUP_STYLES: dict[str | None, str] = {"running": _NOTE, "failed": _BAD}
_STATE_STYLES = {
    "creating": _NOTE,
    "running": _GOOD,
    "active": _GOOD,
    "ready": _GOOD,
    "approval": _NOTE,
    "question": _NOTE,
}
_GAP = "  "


class BarSegment(NamedTuple):
    text: str
    sgr: str
    rank: int  # On a narrow terminal, the segment with the highest rank is dropped first.


def bar_segments(session: Session, others_waiting: int, keys: dict[str, str]) -> list[BarSegment]:
    """Return the segments of a session's status bar. `keys` maps each action to the name of its key."""
    running = session.status in ("running", "creating")
    code = "" if running or session.exit_code is None else f" (exit {session.exit_code})"
    meanings = {} if running else {"restart_session": "restarts"}
    if others_waiting:
        meanings["longest_waiting"] = "goes there"
    meanings |= {"detach": "detaches", "help": "keys"}
    hints = [f"{keys[action]} {meaning}" for action, meaning in meanings.items() if action in keys]
    need = "1 other needs" if others_waiting == 1 else f"{others_waiting} others need"
    segments = [
        BarSegment(session.name, _NAME, 0),
        _sandbox_segment(session),
        BarSegment(session.branch or "", _DIM, 4),
        BarSegment(session.state + code, _STATE_STYLES.get(session.state, _BAD), 1),
        BarSegment(
            f"setup {session.setup}" if session.setup in _SETUP_STYLES else "",
            _SETUP_STYLES.get(session.setup, ""),
            2,
        ),
        BarSegment(f"{session.unread} unread" if session.unread else "", _NOTE, 2),
        BarSegment(f"{need} attention" if others_waiting else "", _NOTE, 3),
        BarSegment(f"{keys['prefix']} {hints[0]}" if hints else "", _DIM, 5 if running else 2),
        *(BarSegment(hint, _DIM, 6) for hint in hints[1:]),
    ]
    return [segment for segment in segments if segment.text]


def _sandbox_segment(session: Session) -> BarSegment:
    if session.sandbox_level == "full":
        return BarSegment("sandboxed", _GOOD, 4)
    if session.sandbox_level == "partial":
        return BarSegment("partial sandbox", _NOTE, 3)
    return BarSegment("no sandbox" if session.no_sandbox_reason else "", _BAD, 2)


def notice(text: str) -> list[BarSegment]:
    return [BarSegment(text, _NOTE, 0)]


def render(segments: list[BarSegment], cols: int) -> bytes:
    """Return the bar as terminal output, with as many segments as fit in `cols` columns.

    The background comes from erasing the line, because padding would wrap when the terminal narrows.
    """
    shown = [segment._replace(text=inert_line(segment.text)) for segment in segments]
    room = cols - 2
    while len(shown) > 1 and wcswidth(_GAP.join(segment.text for segment in shown)) > room:
        shown.remove(max(shown, key=lambda segment: segment.rank))
    line = _GAP.join(f"\x1b[{_BASE_STYLE};{sgr}m{_clip(text, room)}" for text, sgr, _ in shown)
    return f"\x1b[{_BASE_STYLE}m\x1b[K {line}\x1b[0m".encode()


def _clip(text: str, room: int) -> str:
    text = text[: 2 * room + 1]
    while wcswidth(text) > room:
        text = text[:-2] + "…" if len(text) > 1 else ""
    return text
