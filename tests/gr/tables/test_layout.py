"""Column declarations, and how a table is fitted to a narrow screen."""

from datetime import UTC, datetime

import pytest

from gr.tables.layout import (
    NEVER_DROPPED,
    Column,
    SessionRow,
    SessionTable,
    columns_by_table,
    table_lines,
    tabulate,
)
from gr.tables.session_columns import COLUMNS
from protocol.messages.sessions import Session

ROW = SessionRow(
    Session(id="1", name="a", agent="sh", worktree_path="/", status="running", created_at=datetime.now(UTC))
)
PARTS = {"heading": "A", "tables": SessionTable.LIST, "cell": lambda row: "x", "drop_priority": NEVER_DROPPED}


def column(heading, text, **parts):
    return Column(**PARTS | {"heading": heading, "cell": lambda row: text} | parts)


@pytest.mark.parametrize("forgotten", PARTS)
def test_a_column_with_a_part_missing_is_refused(forgotten):
    with pytest.raises(TypeError, match=forgotten):
        Column(**{name: part for name, part in PARTS.items() if name != forgotten})


@pytest.mark.parametrize(
    "wrong", [{"heading": " "}, {"tables": SessionTable(0)}, {"min_width": 9, "max_width": 8}]
)
def test_a_column_that_cannot_be_shown_is_refused(wrong):
    with pytest.raises(ValueError, match="the column"):
        Column(**PARTS | wrong)


def test_a_table_cannot_have_a_heading_twice():
    columns = [column("A", "x"), column("A", "y", tables=SessionTable.PICKER)]
    assert columns_by_table(columns)[SessionTable.PICKER] == columns[1:]
    with pytest.raises(ValueError, match="two columns"):
        columns_by_table([*columns, column("A", "z", tables=SessionTable.COST | SessionTable.PICKER)])


@pytest.mark.parametrize(
    ("width", "line"),
    [(None, "aaaaaaaa  bbbb  cccc"), (18, "aaaaa…  bbbb  cccc"), (14, "aaaaaaaa  cccc"), (6, "aaaaa…")],
)
def test_columns_shrink_and_then_are_dropped_by_priority(width, line):
    columns = [
        column("A", "aaaaaaaa", min_width=4),
        column("B", "bbbb", drop_priority=2),
        column("EMPTY", ""),
        column("C", "cccc", drop_priority=1),
    ]
    assert table_lines(tabulate(columns, [ROW], width))[1] == line


@pytest.mark.parametrize("table", SessionTable)
def test_every_column_takes_a_session_that_has_no_optional_fields(table):
    assert table_lines(tabulate(COLUMNS[table], [ROW], 80))[0].startswith("NAME")
    for each in COLUMNS[table]:
        assert isinstance(each.screen_style(ROW) + each.list_style(ROW), str)
