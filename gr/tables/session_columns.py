"""Declares every column of `gr list`, `gr cost`, the picker and the dashboard.

To add a column, add one `Column` below, at the place where it should appear. A fact that is written or placed
differently in two tables has an entry for each.
"""

import math
import time

from gr.tables.cell_text import (
    conflicts_text,
    cost_text,
    format_dollars,
    git_text,
    memory_text,
    merge_text,
    state_text,
    time_since,
)
from gr.tables.layout import NEVER_DROPPED, Column, SessionRow, SessionTable, columns_by_table
from gr.tables.states import LIST_COLORS, state_style, state_with_symbol, state_word
from protocol.durations import format_duration

_LIST, _DELETED, _COST = SessionTable.LIST, SessionTable.DELETED, SessionTable.COST
_DASHBOARD = SessionTable.DASHBOARD
_SCREENS = SessionTable.PICKER | _DASHBOARD

_MAX_INDENT_DEPTH = 4
_MAX_SUMMARY_LENGTH = 200
_SPARKLINE_BARS = "·▁▂▃▄▅▆"  # Taller bars would make the rows run together.


def _sandbox_gap(row: SessionRow) -> str:
    """Return how a session falls short of a full sandbox, which is the norm and so goes unmarked."""
    session = row.session
    return session.sandbox_level if session.sandbox_level == "partial" or session.no_sandbox_reason else ""


def _indented_name(row: SessionRow) -> str:
    indent = "  " * (min(row.depth, _MAX_INDENT_DEPTH) - 1) + "└ " if row.depth else ""
    return indent + row.session.name


def _time_in_state(row: SessionRow) -> str:
    """Return how long the session has been in its state.

    Seconds are left out, since they would have to be drawn again every second.
    """
    since = row.session.state_since or row.session.created_at
    return "<1m" if time.time() - since.timestamp() < 60 else time_since(since)


def _short_branch(row: SessionRow) -> str:
    """Return the session's branch, without the prefix that all of graith's branches share."""
    branch = row.session.branch or ""
    return f"…/{branch.rpartition('/')[2]}" if "/" in branch and branch.endswith(row.session.id) else branch


def _cpu(row: SessionRow) -> str:
    if not row.load:
        return ""
    return ("" if row.load.cpu_percent is None else f"{row.load.cpu_percent}%").rjust(4)


def _sparkline(row: SessionRow) -> str:
    shares = row.load.activity if row.load else []
    return "".join(_SPARKLINE_BARS[math.ceil(share * (len(_SPARKLINE_BARS) - 1))] for share in shares)


def _approval_or_summary(row: SessionRow) -> str:
    if row.approval:
        return f"{row.approval.tool}: {row.approval.detail[:_MAX_SUMMARY_LENGTH]}"
    return (row.session.summary_text or "")[:_MAX_SUMMARY_LENGTH]


def _time_until_purge(row: SessionRow) -> str:
    return format_duration(row.session.purge_at.timestamp() - time.time()) if row.session.purge_at else ""


def _token_count(count: int | None) -> str:
    return "" if count is None else f"{count:,}"


_ALL_COLUMNS = [
    Column(
        heading="NAME",
        tables=_LIST | _DELETED | _COST | _SCREENS,
        cell=_indented_name,
        drop_priority=NEVER_DROPPED,
        min_width=16,
        max_width=32,
    ),
    Column(heading="ID", tables=_DELETED, cell=lambda row: row.session.id, drop_priority=NEVER_DROPPED),
    Column(
        heading="STATE",
        tables=_SCREENS,
        cell=lambda row: state_with_symbol(row.session),
        drop_priority=NEVER_DROPPED,
        screen_style=lambda row: state_style(state_word(row.session)),
    ),
    Column(heading="FOR", tables=_SCREENS, cell=_time_in_state, drop_priority=NEVER_DROPPED),
    Column(
        heading="REPO",
        tables=_LIST | _DELETED,
        cell=lambda row: row.session.repo_name or "",
        drop_priority=2,
        min_width=12,
    ),
    Column(
        heading="AGENT",
        tables=_LIST | _DELETED | _COST | _SCREENS,
        cell=lambda row: row.session.agent,
        drop_priority=4,
        screen_style=lambda row: "dim",
    ),
    Column(
        heading="SANDBOX",
        tables=_LIST | _SCREENS,
        cell=_sandbox_gap,
        drop_priority=2,
        screen_style=lambda row: "dim" if row.session.sandboxed else "bold red",
        list_style=lambda row: "dim" if row.session.sandboxed else "red",
    ),
    Column(
        heading="STATE",
        tables=_LIST,
        cell=lambda row: state_text(row.session),
        drop_priority=NEVER_DROPPED,
        list_style=lambda row: LIST_COLORS.get(row.session.state, ""),
    ),
    Column(
        heading="BRANCH",
        tables=_LIST,
        cell=lambda row: row.session.branch or "",
        drop_priority=6,
        min_width=24,
    ),
    Column(
        heading="BRANCH",
        tables=_DASHBOARD,
        cell=_short_branch,
        drop_priority=6,
        min_width=24,
        screen_style=lambda row: "dim",
    ),
    Column(heading="GIT", tables=_LIST | _SCREENS, cell=lambda row: git_text(row.session), drop_priority=1),
    Column(
        heading="CONFLICTS",
        tables=_LIST | _SCREENS,
        cell=lambda row: conflicts_text(row.session),
        drop_priority=NEVER_DROPPED,
        min_width=12,
        max_width=24,
    ),
    Column(
        heading="MERGE", tables=_LIST | _SCREENS, cell=lambda row: merge_text(row.session), drop_priority=1
    ),
    Column(
        heading="UNREAD",
        tables=_LIST | _SCREENS,
        cell=lambda row: str(row.session.unread or ""),
        drop_priority=3,
        screen_style=lambda row: "bold",
    ),
    Column(
        heading="COST", tables=_LIST | _DASHBOARD, cell=lambda row: cost_text(row.session), drop_priority=3
    ),
    Column(
        heading="INPUT",
        tables=_COST,
        cell=lambda row: _token_count(row.session.input_tokens),
        drop_priority=NEVER_DROPPED,
    ),
    Column(
        heading="OUTPUT",
        tables=_COST,
        cell=lambda row: _token_count(row.session.output_tokens),
        drop_priority=NEVER_DROPPED,
    ),
    Column(
        heading="COST",
        tables=_COST,
        cell=lambda row: "unknown" if row.session.cost_usd is None else format_dollars(row.session.cost_usd),
        drop_priority=NEVER_DROPPED,
    ),
    Column(
        heading="BUDGET",
        tables=_COST,
        cell=lambda row: format_dollars(row.session.budget_usd) if row.session.budget_usd else "",
        drop_priority=NEVER_DROPPED,
    ),
    Column(heading="AGE", tables=_LIST, cell=lambda row: time_since(row.session.created_at), drop_priority=5),
    Column(heading=" CPU", tables=_DASHBOARD, cell=_cpu, drop_priority=5),
    Column(
        heading=" MEM",
        tables=_DASHBOARD,
        cell=lambda row: memory_text(row.load.memory_bytes) if row.load else "",
        drop_priority=5,
    ),
    Column(heading="ACTIVITY", tables=_DASHBOARD, cell=_sparkline, drop_priority=4),
    Column(
        heading="REPO",
        tables=_SCREENS,
        cell=lambda row: (row.session.repo_name or "") if row.show_repo else "",
        drop_priority=2,
        min_width=12,
    ),
    Column(
        heading="SUMMARY",
        tables=_LIST,
        cell=lambda row: row.session.summary_text or "",
        drop_priority=NEVER_DROPPED,
        min_width=20,
        list_style=lambda row: "dim" if row.session.summary_faded else "",
    ),
    Column(
        heading="SUMMARY",
        tables=_SCREENS,
        cell=_approval_or_summary,
        drop_priority=NEVER_DROPPED,
        min_width=24,
        screen_style=lambda row: (
            "dim" if row.session.summary_faded and row.session.state != "approval" else ""
        ),
    ),
    Column(
        heading="DELETED",
        tables=_DELETED,
        cell=lambda row: f"{time_since(row.session.deleted_at)} ago",
        drop_priority=NEVER_DROPPED,
    ),
    Column(heading="PURGED IN", tables=_DELETED, cell=_time_until_purge, drop_priority=NEVER_DROPPED),
]

COLUMNS = columns_by_table(_ALL_COLUMNS)
