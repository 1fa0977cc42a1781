"""The types of what is stored about a session."""

from typing import get_type_hints

from graithd.state.records import Record, RecordChanges


def test_each_change_has_the_type_of_its_field_in_the_record():
    fields, changes = get_type_hints(Record), get_type_hints(RecordChanges)
    assert changes == {name: fields.get(name) for name in changes}
