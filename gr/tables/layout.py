"""Defines what a column of a session table is, and fits a table to the width of the screen."""

from collections.abc import Callable, Iterable
from enum import Flag, auto
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from gr.tables.cell_text import COLUMN_GAP, display_width, pad_or_truncate
from protocol.messages.sessions import Session
from protocol.text import inert_line

if TYPE_CHECKING:  # `gr list` has no need to load these.
    from protocol.messages.agents import Approval
    from protocol.messages.watching import SessionLoad

NEVER_DROPPED = 0


class SessionTable(Flag):
    """The tables that list sessions. Members are combined with `|`."""

    LIST = auto()  # `gr list`
    DELETED = auto()  # `gr list --deleted`
    COST = auto()  # `gr cost`
    PICKER = auto()
    DASHBOARD = auto()


class SessionRow(NamedTuple):
    """The data that one row of a table of sessions is made from.

    Only the picker and the dashboard set more than `session`.
    """

    session: Session
    depth: int = 0  # This counts the session's ancestors that are shown above it.
    load: "SessionLoad | None" = None
    approval: "Approval | None" = None
    show_repo: bool = False


class Column(msgspec.Struct, frozen=True, kw_only=True):
    """One column of the session tables: where it appears, what it shows, and how it gives up space.

    A column whose cells are all empty is left out. On a narrow screen, columns first shrink to their
    `min_width`, and then are dropped, beginning with the highest `drop_priority`.
    """

    heading: str
    tables: SessionTable
    cell: Callable[[SessionRow], str]
    drop_priority: int
    min_width: int | None = None  # Without one, the column does not shrink.
    max_width: int | None = None  # Output to a pipe ignores it.
    # This gives a cell's Rich style in the picker and the dashboard.
    screen_style: Callable[[SessionRow], str] = lambda row: ""
    # This gives a cell's style in `gr list`, which does not load Rich: a colour of click's, "dim" or "".
    list_style: Callable[[SessionRow], str] = lambda row: ""

    def __post_init__(self) -> None:
        if not self.heading.strip() or not self.tables:
            raise ValueError(f"the column {self.heading!r} needs a heading and at least one table")
        if self.min_width and self.max_width and self.min_width > self.max_width:
            raise ValueError(f"the column {self.heading!r} has a min_width above its max_width")


def columns_by_table(columns: Iterable[Column]) -> dict[SessionTable, list[Column]]:
    """Group columns by the tables that show them, in order. Raise if a table would have a heading twice."""
    grouped: dict[SessionTable, list[Column]] = {table: [] for table in SessionTable}
    for column in columns:
        for table in column.tables:
            if any(other.heading == column.heading for other in grouped[table]):
                raise ValueError(f"{table} has two columns with the heading {column.heading!r}")
            grouped[table].append(column)
    return grouped


def tabulate(columns: list[Column], rows: list[SessionRow], max_width: int | None) -> dict[Column, list[str]]:
    """Return the heading and cells, padded to one width, of each column that has content and fits."""
    cells = {column: [column.heading, *(inert_line(column.cell(row)) for row in rows)] for column in columns}
    widths = {column: max(map(display_width, texts)) for column, texts in cells.items() if any(texts[1:])}
    if max_width:
        wanted = {column: min(size, column.max_width or size) for column, size in widths.items()}
        widths = _fit(wanted, max_width + COLUMN_GAP)
    return {
        column: [pad_or_truncate(text, size) for text in cells[column]] for column, size in widths.items()
    }


def table_lines(table: dict[Column, list[str]]) -> list[str]:
    """Join the columns that `tabulate` returned into lines of text."""
    return [(" " * COLUMN_GAP).join(row).rstrip() for row in zip(*table.values(), strict=True)]


def _fit(wanted: dict[Column, int], available: int) -> dict[Column, int]:
    """Return the width of each column that fits in `available` terminal cells, given the `wanted` widths.

    Columns are shrunk and then dropped until they fit, and any spare width goes to the most important first.
    """
    widths = {column: min(size, column.min_width or size) for column, size in wanted.items()}
    for column in sorted(widths, key=lambda column: -column.drop_priority):
        if (
            column.drop_priority != NEVER_DROPPED
            and sum(widths.values()) + COLUMN_GAP * len(widths) > available
        ):
            del widths[column]
    for column in sorted(widths, key=lambda column: column.drop_priority):
        spare = available - sum(widths.values()) - COLUMN_GAP * len(widths)
        widths[column] = max(len(column.heading), min(wanted[column], widths[column] + spare))
    return widths
