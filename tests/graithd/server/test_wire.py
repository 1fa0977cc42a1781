"""How the daemon's socket answers valid and malformed input."""

import json
import os
import socket
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.errors import GraithError, ProtocolError
from protocol.frames import MAX_PAYLOAD, FrameDecoder, data_frames, frame
from protocol.messages import MESSAGE_TYPES, Message, decode
from protocol.messages.sessions import ListSessions
from tests.support.chunks import chunkings


def control(kind, **payload):
    return frame(0, json.dumps({"type": kind, "payload": payload}).encode())


def converse(world, data):
    """Send `data` and nothing more, and return the messages that the daemon sends before it closes."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(20)
        connection.connect(str(world.paths.socket))
        connection.sendall(data)
        received = b"".join(iter(lambda: connection.recv(1 << 16), b""))
    return [json.loads(payload) for _, payload in FrameDecoder().feed(received)]


@given(st.lists(st.tuples(st.integers(0, 1), st.binary(max_size=40))), st.data())
def test_decoder_gives_the_same_frames_under_any_chunking(frames, data):
    decoder = FrameDecoder()
    chunks = data.draw(chunkings(b"".join(frame(*each) for each in frames)))
    assert [each for chunk in chunks for each in decoder.feed(chunk)] == frames


def test_long_output_is_cut_into_frames_within_the_limit():
    data = os.urandom(MAX_PAYLOAD + 1)
    assert b"".join(payload for _, payload in FrameDecoder().feed(data_frames(data))) == data


_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["session", "version", "size"]), inner),
    max_leaves=5,
)


@given(
    st.binary()
    | st.builds(
        lambda *a: json.dumps(dict(zip(["type", "payload"], a, strict=True))).encode(),
        st.sampled_from(sorted(MESSAGE_TYPES)),
        _JSON,
    )
)
def test_any_payload_is_a_message_or_a_protocol_error(payload):
    try:
        assert isinstance(decode(payload), Message)
    except ProtocolError as error:
        assert "bad control message" in error.message


def test_bad_frames_end_that_connection_only(world):
    session = world.new("a")
    bystander = world.client()
    hello = control("handshake", version=1, token=world.paths.token.read_text(), from_the_future=True)
    garbled = [b"\x07garbage", struct.pack(">BI", 0, MAX_PAYLOAD + 1), frame(0, b"{"), frame(0, b"[]")]
    garbled += [
        frame(0, b'{"type": "\xff"}'),
        control("stop", session=5),
        frame(0, b'{"payload":' + b"[" * 50_000),
    ]
    for bad in garbled:
        assert [m["payload"]["code"] for m in converse(world, bad)] == ["protocol"]
        assert converse(world, hello + bad)[-1]["payload"]["code"] == "protocol"
    assert converse(world, control("list_sessions"))[0]["payload"]["code"] == "protocol"
    with socket.socket(socket.AF_UNIX) as half_sent:
        half_sent.connect(str(world.paths.socket))
        half_sent.sendall(hello + control("stop", session="a")[:-3])
        assert bystander.request(ListSessions()).sessions[0].pid == session["pid"]
    assert world.info("a")["status"] == "running"


def test_unknown_request_is_refused_and_the_connection_goes_on(world):
    world.gr("daemon", "start")
    client = world.client()
    os.write(client.fileno(), control("levitate"))
    assert client.next().code == "unknown_request"
    assert client.request(ListSessions()).sessions == []


@pytest.mark.parametrize(
    ("version", "old_side"), [(0, "this gr is out of date"), (2, "the daemon is out of date")]
)
def test_version_mismatch_names_the_side_that_is_out_of_date(world, version, old_side):
    world.gr("daemon", "start")
    [reply] = converse(world, control("handshake", version=version, token=world.paths.token.read_text()))
    assert reply["type"] == "handshake_err"
    assert old_side in reply["payload"]["message"]


def test_identity_comes_from_the_token_alone(world):
    probe, other = world.probe("a"), world.new("b")
    posing = probe.env | {"GRAITH_SESSION_ID": other["id"], "GRAITH_SESSION_NAME": "b"}
    world.gr("msg", "pub", "-t", "t", "hello", env=posing)
    assert world.lines("msg", "sub", "-t", "t")[0]["sender_name"] == "a"
    assert probe.env["GRAITH_TOKEN"] not in world.paths.state.read_text()
    for args in (
        ["daemon", "stop"],
        ["daemon", "restart"],
        ["daemon", "reload"],
        ["purge", "x"],
        ["status", "b", "x"],
    ):
        assert world.refused(*args, env=posing)["code"] == "forbidden"
    world.gr("stop", "a")
    assert world.refused("list", env=posing)["code"] == "unauthorized"
    assert converse(world, control("handshake", version=1, token=""))[0]["payload"]["code"] == "unauthorized"


def test_request_too_large_for_a_frame_is_refused_before_it_is_sent(world):
    world.gr("daemon", "start")
    with pytest.raises(GraithError, match="limit"):
        world.client().request(MESSAGE_TYPES["stop"]("x" * MAX_PAYLOAD))
