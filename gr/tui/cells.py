"""The columns that only the picker and the dashboard have."""

import math
import time
from collections.abc import Callable

from gr.tables import columns
from gr.tables.columns import Column
from gr.tui.model import Model
from protocol.messages.sessions import Session
from protocol.messages.watching import Load

_ALARM = "black on bright_yellow"  # Yellow text cannot be read on white.
_LOOKS = {
    "approval": ("!", _ALARM),
    "question": ("?", _ALARM),
    "error": ("✗", "bold red"),
    "errored": ("✗", "bold red"),
    "unreachable": ("✗", "red"),
    "finished": ("✓", "bold cyan"),
    "active": ("●", "green"),
    "running": ("●", ""),
    "creating": ("…", "cyan"),
    "ready": ("○", ""),
}
_AT_REST = "■", "dim"
_BARS = "·▁▂▃▄▅▆"  # No higher, or rows would run together.


def state_word(session: Session) -> str:
    unseen_result = session.unseen and session.state in ("ready", "asleep", "stopped")
    return "finished" if unseen_result else session.state


def state_style(word: str) -> str:
    return _LOOKS.get(word, _AT_REST)[1]


def _state(session: Session) -> str:
    word = state_word(session)
    return f"{_LOOKS.get(word, _AT_REST)[0]} {word if word == 'finished' else columns.state_text(session)}"


def _time_in_state(session: Session) -> str:
    """Not in seconds, which would have to be drawn every second."""
    since = session.state_since or session.created_at
    return "<1m" if time.time() - since.timestamp() < 60 else columns.ago(since)


def _branch(session: Session) -> str:
    """Without the prefix that all of graith's branches share."""
    branch = session.branch or ""
    return f"…/{branch.rpartition('/')[2]}" if "/" in branch and branch.endswith(session.id) else branch


STATE = Column("STATE", _state)
BRANCH = columns.BRANCH._replace(cell=_branch)
SINCE = Column("FOR", _time_in_state)


def summary(model: Model) -> Column:
    def cell(session: Session) -> str:
        approval = model.approval_of(session)
        return f"{approval.tool}: {approval.detail[:200]}" if approval else (session.summary_text or "")[:200]

    return columns.SUMMARY._replace(cell=cell, least=24)


def cpu_text(load: Load) -> str:
    return f"{'' if load.cpu_percent is None else f'{load.cpu_percent}%':>4}"


def memory_text(load: Load) -> str:
    megabytes = load.memory_bytes / (1 << 20)
    return f"{megabytes / 1024:3.1f}G" if megabytes >= 999 else f"{megabytes:3.0f}M"


def _sparkline(load: Load) -> str:
    return "".join(_BARS[math.ceil(share * (len(_BARS) - 1))] for share in load.activity)


def load_columns(model: Model) -> list[Column]:
    def column(title: str, text: Callable[[Load], str], rank: int) -> Column:
        return Column(title, lambda s: text(model.loads[s.id]) if s.id in model.loads else "", rank=rank)

    return [column(" CPU", cpu_text, 5), column(" MEM", memory_text, 5), column("ACTIVITY", _sparkline, 4)]
