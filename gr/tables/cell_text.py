"""Formats the values that tables show, such as ages, costs and git status, and pads text to a width."""

import time
import unicodedata
from datetime import datetime

from protocol.durations import format_duration
from protocol.messages.sessions import Session

COLUMN_GAP = 2


def time_since(moment: datetime | None) -> str:
    """Return how long ago a moment was, such as "5m", or "" for None."""
    return format_duration(time.time() - moment.timestamp()) if moment else ""


def sandbox_text(session: Session) -> str:
    """Return a few words on the session's sandbox, or "" if it has none and is not expected to."""
    if session.sandboxed:
        return "partial sandbox" if session.sandbox_level == "partial" else "sandboxed"
    return "no sandbox" if session.no_sandbox_reason else ""


def state_text(session: Session) -> str:
    """Return the session's state, with its exit code if it errored, and a running or failed setup."""
    state = f"errored ({session.exit_code})" if session.state == "errored" else session.state
    if session.setup in ("running", "failed") and state != "deleted":
        return f"setup {session.setup}" if state == "creating" else f"{state}, setup {session.setup}"
    return state


def git_text(session: Session) -> str:
    """Summarize the session's git status, such as "dirty, 2 unpushed". A clean one gives ""."""
    if session.worktree_missing:
        return "worktree missing"
    if session.git_error:
        return "unknown"
    unpushed = f"{session.unpushed_count} unpushed" if session.unpushed_count else ""
    if session.dirty is None:
        return "" if session.deleted_at else "unknown"
    dirty = "dirty" if session.dirty else ""
    diverged = "diverged (see gr info)" if session.diverged else ""
    return ", ".join(filter(None, [dirty, unpushed, *session.unsaved, diverged]))


def conflicts_text(session: Session) -> str:
    return ", ".join(session.conflicts)


def merge_text(session: Session) -> str:
    """Return the session's place in the merge queue, or else "merged", or else its latest check's result."""
    if session.queue:
        return session.queue
    if session.merged:
        return "merged"
    if not session.check:
        return ""
    return f"{session.check.status} earlier" if session.check_outdated else f"check {session.check.status}"


def format_dollars(dollars: float) -> str:
    """Format dollars, with four decimals for amounts below ten cents."""
    return f"${dollars:,.4f}" if 0 < dollars < 0.1 else f"${dollars:,.2f}"


def cost_text(session: Session) -> str:
    """Return what the session has cost in dollars, or in tokens if its model has no known price."""
    if session.cost_usd is not None:
        return format_dollars(session.cost_usd)
    tokens = (session.input_tokens or 0) + (session.output_tokens or 0)
    return f"{tokens / 1e6:.1f}M tok" if tokens >= 1e6 else f"{tokens / 1e3:.1f}k tok" if tokens else ""


def memory_text(size: int) -> str:
    """Format a number of bytes in four characters, such as " 85M" or "1.2G"."""
    megabytes = size / (1 << 20)
    return f"{megabytes / 1024:3.1f}G" if megabytes >= 999 else f"{megabytes:3.0f}M"


def display_width(text: str) -> int:
    """Return how many terminal cells the text takes up."""
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def pad_or_truncate(text: str, size: int) -> str:
    """Pad text to exactly `size` terminal cells, or cut it and end it with an ellipsis."""
    if display_width(text) > size:
        text = text[:size]
        while display_width(text) >= size and text:
            text = text[:-1]
        text += "…"
    return text + " " * (size - display_width(text))


def join_names(sessions: list[Session]) -> str:
    return ", ".join(session.name for session in sessions)
