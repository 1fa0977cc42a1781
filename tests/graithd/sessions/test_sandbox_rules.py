"""Which sandbox a session gets, and what a sandboxed session may not ask for."""

import pytest

from graithd.sessions.sandbox_rules import vet
from protocol.errors import GraithError
from protocol.messages.sessions import Rename
from tests.support.fleet import fleet_of


def test_a_sandboxed_session_cannot_take_a_name_that_an_approval_could_have(tmp_path):
    fleet = fleet_of(tmp_path, "a")
    vet(fleet, "a", Rename(session="a", name="fix-0123abcd"))
    with pytest.raises(GraithError, match="looks like an id"):
        vet(fleet, "a", Rename(session="a", name="0123abcd"))
