"""Checks that what a release's manual shows keeps working. Anything may be added, unless it is required."""

import msgspec
import pytest

from tests.golden import interface
from tests.golden.releases import RELEASES, load
from tests.golden.tour import Tour

REMOVED_ON_PURPOSE = {
    # No manual showed it. It only told `gr agent` that the daemon was new enough to start workers, as every
    # released daemon is. A released `gr agent` that misses it refuses to start one, with `old_daemon`.
    "handshake_ok.takes_orders",
}


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("part", ["wire", "commands", "config"])
def test_released_names_keep_working(release, part):
    released = load(release, "interface.json")[part]
    kept = {name: facts for name, facts in released.items() if name not in REMOVED_ON_PURPOSE}
    assert [*interface.breaks(kept, interface.describe()[part])] == []


@pytest.mark.nono
def test_commands_print_the_released_fields_and_set_the_released_variables(world, models):
    for part, found in Tour(world, models).run().items():
        for release in RELEASES:
            assert [*interface.breaks(load(release, "interface.json")[part], found)] == []


_EXTRA = msgspec.defstruct("Extra", [("needed", str)])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ([("name", str), ("dirty", bool | None, None), ("extra", _EXTRA | None, None)], []),
        ([("name", str)], ["m.dirty is gone"]),
        ([("name", str), ("changed", bool, False)], ["m.dirty is gone"]),
        ([("name", str), ("dirty", bool)], ["m.dirty is now required"]),
        ([("name", str), ("more", int), ("dirty", bool, False)], ["m.more is new, and required"]),
        ([("name", int), ("dirty", bool, False)], ["m.name no longer has the types ['string']"]),
    ],
)
def test_only_an_optional_addition_passes_for_compatible(fields, expected):
    def names(fields):
        return dict(interface.names_in("m", msgspec.defstruct("M", fields)))

    assert [*interface.breaks(names([("name", str), ("dirty", bool, False)]), names(fields))] == expected
