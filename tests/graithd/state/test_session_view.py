"""The `Session` message that the daemon builds for clients."""

from graithd.state import session_view
from protocol.messages.sessions import Session
from tests.support.fleet import fleet_of


def test_the_view_sets_every_field_of_a_session(tmp_path, monkeypatch):
    fleet = fleet_of(tmp_path, "a")
    fleet.messages.unread = lambda subscriber, stream: 0
    monkeypatch.setattr(session_view, "Session", dict)
    given = session_view.view(fleet.find("a"))
    assert set(Session.__struct_fields__) - set(given) == {"host"}  # Only the client knows the host.
