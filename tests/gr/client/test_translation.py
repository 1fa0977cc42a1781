"""What is rewritten in messages to and from another host."""

from datetime import UTC, datetime

import msgspec
import pytest

from gr.client.hosts.translation import PathMap, Translation
from protocol.errors import GraithError
from protocol.messages.fields import LocalPath, SessionRef, Verbatim
from protocol.messages.sessions import Create, Environment, Session, SessionsChanged
from protocol.messages.terminal import Attach, Size
from protocol.messages.watching import Loads, SessionLoad


def translation(labels=True):
    return Translation("box", PathMap({"/code": "~/src"}, "/home/far"), labels)


def test_a_field_is_rewritten_by_its_type_whatever_its_name():
    kind = msgspec.defstruct("New", [("a", list[SessionRef]), ("b", LocalPath | None), ("session", Verbatim)])
    sent = translation().outward(kind(["box:x", "y"], "/code/app", "box:x"))
    assert sent == kind(["x", "y"], "/home/far/src/app", "box:x")
    with pytest.raises(GraithError, match="other:x is not on box"):
        translation().outward(kind(["other:x"], None, ""))


def test_only_the_terminals_variables_leave_this_machine():
    environment = Environment({b"TERM": b"xterm", b"API_KEY": b"secret"})
    sent = translation().outward(Create(name="box:b", base="box:a", prompt="box:c", environment=environment))
    assert (sent.name, sent.base, sent.prompt) == ("b", "a", "box:c")
    assert sent.environment.variables == {b"TERM": b"xterm"}
    assert (
        translation().outward(Attach(session="a", size=Size(1, 1), ssh_auth_sock="/s")).ssh_auth_sock is None
    )


@pytest.mark.parametrize(("labels", "name"), [(True, "box:a"), (False, "a")])
def test_ids_always_gain_their_host_and_names_only_with_labels(labels, name):
    session = Session(
        id="1", name="a", agent="x", worktree_path="/w", status="", created_at=datetime.now(UTC)
    )
    changed = translation(labels).inward(SessionsChanged([session], ["2"]))
    assert (session.id, session.name, session.host, session.parent_id) == ("box:1", name, "box", None)
    assert changed.removed == ["box:2"]
    assert [*translation(labels).inward(Loads({"1": SessionLoad(0, 0, [])})).loads] == ["box:1"]
