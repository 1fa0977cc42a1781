import pytest
from hypothesis import given
from hypothesis import strategies as st

from gr.terminal.key_parser import ESCAPE_TIMEOUT, ColorReport, CursorReport, KeyParser, PrefixCommand
from protocol.config.schema import Keybindings
from tests.support.chunks import chunkings

DETACH, RESUME = PrefixCommand("detach"), PrefixCommand("resume_session")
PREFIXES = [
    b"\x02",
    b"\x1b[98;5u",
    b"\x1b[27;5;98~",
    b"\x1b[98;69u",  # With caps lock.
    b"\x1b[98;133:1u",  # With num lock.
    b"\x1b[1080::98;5u",  # On a Russian layout.
    b"\x1b[98;5u\x1b[98;5:2u\x1b[98;5:3u",  # Held down, then released.
    b"\x1b[98;5u\x1b[57442;1:3u\x1b[98;1:3u",  # Ctrl is released first.
]
COMMAND_KEYS = [
    (b"d", DETACH),
    (b"d\x1b[100;1:3u", DETACH),
    (b"\x1b[100u", DETACH),
    (b"\x1b[100;129;100u\x1b[100;129:3u", DETACH),
    (b"R", RESUME),
    (b"\x1b[57441;2u\x1b[114:82;2u", RESUME),
    (b"\x1b[27;2;82~", RESUME),
]
ORDINARY = [
    b"a",
    b"d",
    b"\r",
    "é".encode(),
    b"\x1b[A",
    b"\x1bOP",
    b"\x1bd",
    b"\x1b[13;2u",
    b"\x1b[98;6u",
    b"\x1b[1;2R",
]
ORDINARY += [b"\x1b[<0;1;2M", b"\x1b[I", b"\x1b[97;5u", b"\x1b[49;5u", b"\x1b]52;c;eA==\x07"]


def parse(chunks, parser=None, **bindings):
    """Return the events for the chunks, with input split into single bytes so that chunking does not show."""
    parser = parser or KeyParser(Keybindings(**bindings).bound())
    events = [event for chunk in chunks for event in parser.feed(chunk)] + parser.expire()
    return [part for event in events for part in (event if isinstance(event, bytes) else [event])]


def passing(data):
    return data, list(data)


_STEPS = st.one_of(
    st.sampled_from(ORDINARY).map(passing),
    st.builds(
        lambda p, key: (p + key[0], [key[1]]), st.sampled_from(PREFIXES), st.sampled_from(COMMAND_KEYS)
    ),
    st.sampled_from(PREFIXES[:6]).map(lambda prefix: (prefix * 2, list(prefix))),
    st.lists(st.sampled_from([*PREFIXES, b"d", b"\x1b", b"\x1b[201", b"\x1b[200~"])).map(
        lambda parts: passing(b"\x1b[200~" + b"".join(parts) + b"\x1b[201~")
    ),
    st.just((b"\x1b]11;rgb:ffff/8080/00\x1b\\", [ColorReport("background", (255, 128, 0))])),
)


@given(st.lists(_STEPS, max_size=6), st.data())
def test_keys_mean_the_same_under_any_chunking(steps, data):
    chunks = data.draw(chunkings(b"".join(typed for typed, _ in steps)))
    assert parse(chunks) == [event for _, events in steps for event in events]


@given(
    st.lists(
        st.binary(max_size=3) | st.sampled_from([b"\x1b", b"\x1b[", b"\x1b]", b"u", b"~", b"99", b";", b":"])
    )
)
def test_input_without_the_prefix_passes_unchanged(chunks):
    chunks = [chunk.replace(b"\x02", b"") for chunk in chunks]
    assert bytes(parse(chunks)) == b"".join(chunks)


def test_lone_escape_is_held_only_briefly():
    parser = KeyParser(Keybindings().bound())
    assert (parser.feed(b"\x1b"), parser.timeout, parser.expire()) == ([], ESCAPE_TIMEOUT, [b"\x1b"])
    assert (parser.feed(b"\x1b\x02d"), parser.timeout) == ([b"\x1b", DETACH], None)


def test_reports_do_not_disarm_the_prefix_and_unbound_keys_are_dropped():
    assert parse([b"\x02\x1b[O\x1b[<35;1;1Md"]) == [*b"\x1b[O\x1b[<35;1;1M", DETACH]
    assert parse([b"\x02z", b"\x02\x1b[A", b"d"]) == [*b"d"]


def test_cursor_report_is_taken_only_when_asked_for():
    parser = KeyParser(Keybindings().bound())
    parser.expecting_cursor = True
    assert parse([b"\x1b[5;1R\x1b[1;2R"], parser) == [CursorReport(4), *b"\x1b[1;2R"]


@pytest.mark.parametrize(
    ("prefix", "typed"),
    [
        ("ctrl+a", b"\x01"),
        ("ctrl+space", b"\0"),
        ("ctrl+space", b"\x1b[32;5u"),
        ("alt+a", b"\x1ba"),
        ("`", b"`"),
    ],
)
def test_other_bindings(prefix, typed):
    assert parse([b"\x02", typed, b"\x11"], prefix=prefix, detach="ctrl+q") == [2, DETACH]
