"""Tests messages between two daemons, through a real nats-server."""

import contextlib
import sqlite3

import msgspec
import pytest

from graithd.flows.messages.announce import ANNOUNCEMENT
from protocol.messages.messaging import Publish, ReadPosts
from tests.support.box import SANDBOX, SandboxedSession, script_runner_config
from tests.support.waiting import until

pytestmark = pytest.mark.hosts


def posts(world, stream=None):
    with world.client() as client:
        return client.request(ReadPosts(stream=stream, acknowledged=True)).posts


def hears(world, stream, bodies):
    until(lambda: [x.body for x in posts(world, stream)] == bodies, describe=world.paths.log.read_text)


def test_once_and_in_order_whatever_dies(world, far, server):
    world.configure(server.start().table("near")), far.configure(server.table("box"))
    agent, sent = world.probe("a"), []
    receiver = far.probe("b")

    def publish():
        with world.client() as client:
            for _ in range(20):
                sent.append(str(len(sent)))
                client.request(Publish("t", sent[-1]))

    for mishap in server.kill, server.start, world.kill, far.kill:
        publish(), mishap()
    hears(far, "t", sent)
    far.configure(), far.gr("daemon", "reload"), publish()
    until(lambda: "nothing to send" in world.run("doctor").stdout)
    server.start(empty=True)
    server_has = server.folder / "jetstream/$G/streams/graith-graith/msgs/1.blk"
    until(lambda: server_has.exists() and server_has.stat().st_size)
    server.put("odd", b"junk", msgspec.msgpack.encode({"version": 2}))
    far.configure(server.table("box")), far.gr("daemon", "reload"), publish()
    hears(far, "t", sent)

    assert world.json("msg", "send", "near:a", "-q", "own")["messages"][0]["session"] == "a"
    far.gr("msg", "send", "near:human", "hi")
    assert until(lambda: posts(world))[0].sender_id == "box:human"
    assert "This machine is near" in agent.hook("SessionStart")["additionalContext"]
    receiver.report("idle"), receiver.reaches("ready")
    words = "msg", "send", "box:b", "x", "--thread", "t", "--reply-to", "r"
    [receipt] = world.json(*words, env=agent.env)["messages"]
    receiver.hears(typed := f"{ANNOUNCEMENT}\r".encode())
    [post] = far.lines("msg", "inbox", env=receiver.env)
    assert (receipt["notified"], receipt["id"]) == ("queued", post["id"])
    assert (post["sender_name"], post["thread_id"], post["reply_to"]) == ("near:a", "t", "r")
    assert world.refused("msg", "send", "nowhere:b", "x")["code"] == "no_host"
    world.gr("msg", "send", "box:nobody", "lost")
    assert "has no session named 'nobody'" in until(lambda: posts(world)[1:])[0].body

    # A new connection reads the first message again, which must not wake the agent for the quiet one.
    receiver.report("working"), receiver.report("idle"), receiver.reaches("ready")
    world.gr("msg", "send", "box:b", "-q", "y")
    hears(far, "inbox:b", ["x", "y"])
    far.gr("daemon", "reload")

    # The machine is renamed, and the receipts for its last messages are lost.
    world.gr("daemon", "stop")
    with contextlib.closing(sqlite3.connect(world.paths.messages, isolation_level=None)) as database:
        database.execute("UPDATE outbox SET sent_at = NULL")
    world.configure(server.table("renamed")), world.gr("daemon", "start"), publish()
    hears(far, "t", sent)
    assert receiver.input == typed


def test_tls_and_credentials(world, server):
    (cert, key), (operator, creds) = server.certificate("server"), server.operator()
    own, own_key = server.certificate("near")
    server.start(
        f'{operator}tls {{ cert_file: "{cert}", key_file: "{key}", ca_file: "{own}", verify: true }}'
    )
    tls = {"tls_ca": cert, "tls_cert": own, "tls_key": own_key}
    url = f"tls://me:hunter2@127.0.0.1:{server.port}"
    world.configure(server.table("near", url, **tls))
    report = world.run("doctor").stdout
    assert "refuses this machine's credentials" in report and "hunter2" not in report
    creds.write_bytes(b"\xef\xbb\xbf" + creds.read_bytes().replace(b"\r\n", b" \r\n\r\n"))
    world.configure(server.table("near", credentials=creds, **tls))
    world.new("a")
    until(lambda: "has joined as near" in world.run("doctor").stdout, describe=world.paths.log.read_text)


def test_only_the_person_goes_by_ssh(world, far, sshd):
    far.new("b")
    assert world.json("msg", "send", "box:b", "hi")["messages"][0]["session"] == "box:b"
    assert world.refused("msg", "send", "box:b", "no", env=world.probe().env)["code"] == "no_host"
    hears(far, "inbox:b", ["hi"])


@pytest.mark.nono
def test_nothing_leaves_a_sandbox(world, server):
    table = server.start().table("near")
    server.kill()
    world.configure(f"{table}{SANDBOX}\n{script_runner_config()}")
    world.drop_privileges()
    world.new("in", "--agent", "box")
    assert [*SandboxedSession(world, "in").refusals(["msg send box:b x", "msg pub -t t x"]).values()] == [
        "forbidden",
        None,
    ]
    assert "nothing to send" in world.run("doctor").stdout
    (world.home / "keys").mkdir()
    world.configure(
        f'{table}token_file = "~/keys/nats"\n{SANDBOX}read_dirs = ["~/keys"]\n{script_runner_config()}'
    )
    assert "would expose ~/keys/nats" in world.refused("new", "nosy", "--agent", "box")["message"]
