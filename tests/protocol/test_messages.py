"""Every message can be decoded wherever it arrives, and declares what its strings mean."""

import importlib
import pkgutil
import subprocess
import sys
from typing import Annotated, get_args, get_origin, get_type_hints

import msgspec
import pytest

import protocol.messages
from protocol.messages import MESSAGE_TYPES, Message, Unknown, decode
from protocol.messages.fields import LocalOnly, Meaning, SessionRef
from protocol.messages.sessions import Environment

for _module in pkgutil.iter_modules(protocol.messages.__path__):
    importlib.import_module(f"protocol.messages.{_module.name}")


def undeclared_strings(annotation, where):
    """Yield the place of each `str` within a type that has no meaning from protocol/messages/fields.py."""
    if annotation is str:
        yield where
    elif isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        hints = get_type_hints(annotation, include_extras=True)
        for name in annotation.__struct_fields__:
            yield from undeclared_strings(hints[name], f"{annotation.__name__}.{name}")
    elif not (get_origin(annotation) is Annotated and get_args(annotation)[1] in get_args(Meaning)):
        for each in get_args(annotation):
            yield from undeclared_strings(each, where)


def test_every_string_in_a_message_declares_what_it_means_on_another_host():
    found = {place for kind in MESSAGE_TYPES.values() for place in undeclared_strings(kind, "")}
    assert not found, "replace `str` with a type from protocol/messages/fields.py"


@pytest.mark.parametrize(
    "annotation",
    [str, str | None, list[str], dict[SessionRef, str], Annotated[str, msgspec.Meta(max_length=1)]],
)
def test_a_bare_string_is_found_at_any_depth(annotation):
    inner = msgspec.defstruct("Inner", [("other", annotation), ("session", SessionRef | None)])
    assert [*undeclared_strings(msgspec.defstruct("Outer", [("all", list[inner])]), "")] == ["Inner.other"]


def test_fields_that_the_far_host_fills_in_have_the_names_that_it_looks_for():
    """`gr daemon stdio` works on plain JSON, and so finds these two fields by name."""
    for kind in MESSAGE_TYPES.values():
        for name, hint in get_type_hints(kind, include_extras=True).items():
            assert (hint in (Environment, Environment | None)) == (name == "environment")
            assert (hint in (LocalOnly, LocalOnly | None)) == (name == "ssh_auth_sock")


def test_a_message_is_decoded_even_if_nothing_has_imported_its_class():
    script = """
import sys
from protocol.messages import decode
assert "protocol.messages.watching" not in sys.modules
print(decode(b'{"type": "loads", "payload": {"loads": {}}}'))
"""
    assert subprocess.check_output([sys.executable, "-I", "-c", script], env={}) == b"Loads(loads={})\n"


def test_a_type_that_only_a_newer_peer_knows_is_tolerated():
    assert decode(b'{"type": "hologram", "payload": {"x": 1}}') == Unknown("hologram")


def test_two_messages_cannot_share_a_name():
    with pytest.raises(TypeError, match="already has a message named Stop"):
        msgspec.defstruct("Stop", [], bases=(Message,))
