"""Which sandbox a session gets, and what a sandboxed session may not ask for."""

import asyncio

import pytest

from graithd.sessions.sandbox_rules import sanitize_request, with_sandbox
from protocol.errors import GraithError
from protocol.messages.sessions import Environment, Rename
from tests.support.fleet import fleet_of


def test_a_sandboxed_session_cannot_take_a_name_that_an_approval_could_have(tmp_path):
    fleet = fleet_of(tmp_path, "a")
    sanitize_request(fleet, "a", Rename(session="a", name="fix-0123abcd"))
    with pytest.raises(GraithError, match="looks like an id"):
        sanitize_request(fleet, "a", Rename(session="a", name="0123abcd"))


def test_a_session_that_was_made_with_no_sandbox_gets_none_at_its_first_launch(tmp_path):
    (tmp_path / "config.toml").write_text(
        """[sandbox]\nenabled = true\nbackend = "nono"\n[agents.shell.sandbox]\ndisabled = false\n"""
    )
    fleet = fleet_of(tmp_path, "a")
    notices, environment = [], Environment({}, 0o22, 1024)
    assert not asyncio.run(
        with_sandbox(fleet, fleet.find("a").record, environment, None, notices.append)
    ).sandbox
    assert "`gr fork` carries the work into one" in notices[0].text
