"""Sessions as rows of text, for `gr list` and the dashboard."""

import time
import unicodedata
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from protocol.durations import format_duration
from protocol.messages.sessions import Session
from protocol.text import inert_line

GAP = 2
STATE_COLORS = {
    "running": "green",
    "active": "green",
    "creating": "cyan",
    "ready": "blue",
    "approval": "yellow",
    "question": "yellow",
    "error": "red",
    "errored": "red",
}


class Column(NamedTuple):
    title: str
    cell: Callable[[Session], str]
    least: int = 0  # On a narrow screen it may shrink to this width; 0 keeps it whole.
    rank: int = 0  # If that is not enough, the highest is dropped first; 0 never is.
    most: int = 1000  # Where the room is limited.


def ago(moment: datetime | None) -> str:
    return format_duration(time.time() - moment.timestamp()) if moment else ""


def state_text(session: Session) -> str:
    state = f"errored ({session.exit_code})" if session.state == "errored" else session.state
    if session.setup in ("running", "failed") and state != "deleted":
        return f"setup {session.setup}" if state == "creating" else f"{state}, setup {session.setup}"
    return state


def git_text(session: Session) -> str:
    if session.worktree_missing:
        return "worktree missing"
    if session.git_error:
        return "unknown"
    unpushed = f"{session.unpushed_count} unpushed" if session.unpushed_count else ""
    if session.dirty is None:
        return "" if session.deleted_at else "unknown"
    dirty = "dirty" if session.dirty else ""
    return ", ".join(
        filter(None, [dirty, unpushed, *session.unsaved, "diverged" if session.diverged else ""])
    )


def conflicts_text(session: Session) -> str:
    return ", ".join(session.conflicts)


def merge_text(session: Session) -> str:
    """How far its work is on the way to its base."""
    if session.queue:
        return session.queue
    if session.merged:
        return "merged"
    if not session.check:
        return ""
    return f"{session.check.status} earlier" if session.check_outdated else f"check {session.check.status}"


def money(dollars: float) -> str:
    return f"${dollars:,.4f}" if 0 < dollars < 0.1 else f"${dollars:,.2f}"


def cost_text(session: Session) -> str:
    """Tokens, where the model has no known price."""
    if session.cost_usd is not None:
        return money(session.cost_usd)
    tokens = (session.input_tokens or 0) + (session.output_tokens or 0)
    return f"{tokens / 1e6:.1f}M tok" if tokens >= 1e6 else f"{tokens / 1e3:.1f}k tok" if tokens else ""


NAME = Column("NAME", lambda s: s.name, least=16, most=32)
REPO = Column("REPO", lambda s: s.repo_name or "", least=12, rank=2)
AGENT = Column("AGENT", lambda s: s.agent, rank=4)
SANDBOX = Column("SANDBOX", lambda s: "yes" * s.sandboxed, rank=2)
STATE = Column("STATE", state_text)
BRANCH = Column("BRANCH", lambda s: s.branch or "", least=24, rank=6)
GIT = Column("GIT", git_text, rank=1)
CONFLICTS = Column("CONFLICTS", conflicts_text, least=12, most=24)
MERGE = Column("MERGE", merge_text, rank=1)
UNREAD = Column("UNREAD", lambda s: str(s.unread or ""), rank=3)
COST = Column("COST", cost_text, rank=3)
AGE = Column("AGE", lambda s: ago(s.created_at), rank=5)
SUMMARY = Column("SUMMARY", lambda s: s.summary_text or "", least=20)
DELETED = Column("DELETED", lambda s: f"{ago(s.deleted_at)} ago")
PURGE = Column(
    "PURGED IN", lambda s: format_duration(s.purge_at.timestamp() - time.time()) if s.purge_at else ""
)


def tabulate(columns: list[Column], sessions: list[Session], room: int | None) -> dict[Column, list[str]]:
    """Each column that has something to show and fits: its title, then its cells, all of one width."""
    cells = {c: [c.title, *(inert_line(c.cell(session)) for session in sessions)] for c in columns}
    widths = {column: max(map(width, texts)) for column, texts in cells.items() if any(texts[1:])}
    if room:
        widths = _fit({column: min(size, column.most) for column, size in widths.items()}, room + GAP)
    return {column: [pad(text, size) for text in cells[column]] for column, size in widths.items()}


def lines(table: dict[Column, list[str]]) -> list[str]:
    return [(" " * GAP).join(row).rstrip() for row in zip(*table.values(), strict=True)]


def _fit(wanted: dict[Column, int], room: int) -> dict[Column, int]:
    widths = {column: min(size, column.least or size) for column, size in wanted.items()}
    for column in sorted(widths, key=lambda column: -column.rank):
        if column.rank and sum(widths.values()) + GAP * len(widths) > room:
            del widths[column]
    for column in sorted(widths, key=lambda column: column.rank):
        spare = room - sum(widths.values()) - GAP * len(widths)
        widths[column] = max(len(column.title), min(wanted[column], widths[column] + spare))
    return widths


def width(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(0 if unicodedata.combining(c) else 1 + (unicodedata.east_asian_width(c) in "WF") for c in text)


def pad(text: str, size: int) -> str:
    if width(text) > size:
        text = text[:size]
        while width(text) >= size and text:
            text = text[:-1]
        text += "…"
    return text + " " * (size - width(text))


def names(sessions: list[Session]) -> str:
    return ", ".join(session.name for session in sessions)
