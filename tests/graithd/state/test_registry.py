"""Finding a session's record by its name."""

import pytest

from graithd.structs import replace
from protocol.errors import GraithError
from tests.support.fleet import fleet_of


def test_the_name_of_a_fan_out_is_refused_with_the_names_of_its_sessions(tmp_path):
    registry = fleet_of(tmp_path, "fan-a", "fan-b", "other").registry
    for name in "fan-a", "fan-b":
        registry.records[name] = replace(registry.records[name], group="fan")
    with pytest.raises(GraithError) as refusal:
        registry.find("fan")
    assert refusal.value.code == "not_found"
    assert refusal.value.hint == "it is a fan-out; name one of its sessions: fan-a, fan-b"
