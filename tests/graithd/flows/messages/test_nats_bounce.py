"""Tests that an accepted message comes back to its sender if, and only if, it cannot be delivered."""

import contextlib
import sqlite3

import msgspec
import pytest
from nats.js.errors import NotFoundError

from graithd.messaging.nats.receipts import MAX_RANGES, was_missed, with_message
from graithd.messaging.nats.wire import VERSION, MessageBatch, RemoteMessage
from protocol.messages.messaging import MAX_BODY
from tests.graithd.flows.messages.test_nats import hears, posts
from tests.support.waiting import until

pytestmark = pytest.mark.hosts

STREAM = "graith-graith"


def sql(world, statement):
    with contextlib.closing(sqlite3.connect(world.paths.messages, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def join(world, server, host, **settings):
    world.configure(server.table(host, **settings))
    world.gr("daemon", "reload")
    subject = f"graith.graith.from.{host}"

    def has_greeted():
        with contextlib.suppress(NotFoundError):
            return server.manage("get_last_msg", STREAM, subject)

    # The daemon stores this once the stream exists. A server that is making one may not answer.
    until(lambda: sql(world, "SELECT 1 FROM link"), describe=world.paths.log.read_text)
    until(has_greeted, describe=world.paths.log.read_text)


def send(world, address, body, *flags, **options):
    return world.json("msg", "send", address, body, *flags, **options)["messages"][0]["id"]


def comes_back(world, id, stream=None):
    def notes():
        return [post for post in posts(world, stream) if post.reply_to == id]

    [note] = until(notes, describe=lambda: f"{posts(world, stream)}\n{world.paths.log.read_text()}")
    return note


def all_shipped(world):
    until(lambda: not sql(world, "SELECT 1 FROM outbox WHERE sent_at IS NULL"))


def all_settled(*worlds):
    until(lambda: not any(sql(world, "SELECT 1 FROM unconfirmed") for world in worlds))


def test_ranges_tell_a_missed_message_from_one_whose_range_was_dropped():
    ranges = []
    for number, previous in (10, 0), (20, 10), (40, 30), (50, 0):
        ranges = with_message(ranges, RemoteMessage(number, "id", "to", "", "a", "a", previous=previous))
    assert ranges == [(10, 20), (40, 50)]
    assert [was_missed(ranges, number) for number in (5, 30, 60)] == [True, True, False]
    for number in range(100, 100 + 10 * MAX_RANGES, 10):
        ranges = with_message(ranges, RemoteMessage(number, "id", "to", "", "a", "a", previous=number - 1))
    assert [was_missed(ranges, number) for number in (10, 105)] == [False, True]


def test_what_the_other_machine_cannot_deliver_comes_back_whole(world, far, server):
    join(world, server.start(), "near"), join(far, server, "box")
    agent, reader = world.probe("a"), far.probe("b")
    body = "long " * 200 + "end"
    note = comes_back(world, send(world, "box:nobody", body, "--thread", "t", env=agent.env), "inbox:a")
    assert "has no session named 'nobody'" in note.body and note.body.endswith(body) and note.thread_id == "t"

    (world.home / "big").write_text("x" * (MAX_BODY - 600))
    [big] = world.json("msg", "send", "box:" + "n" * 128, "--file", world.home / "big")["messages"]
    assert "has no session" in comes_back(world, big["id"]).body

    send(world, "box:b", "read")
    until(lambda: far.lines("msg", "inbox", env=reader.env))
    unread = send(world, "box:b", "unread")
    hears(far, "inbox:b", ["read", "unread"])
    far.gr("delete", "b")
    assert "deleted before it read this. It said: unread" in comes_back(world, unread).body
    assert "has no session named 'b'" in comes_back(world, send(world, "box:b", "late")).body
    far.gr("purge", "b")

    far.gr("daemon", "stop")
    orphan = send(world, "box:nobody", "its sender is gone", env=agent.env)
    world.gr("delete", "a")
    far.gr("daemon", "start")
    comes_back(world, orphan)
    all_settled(world, far)
    assert len(posts(world)) == 4

    bad = RemoteMessage(1, "bad", "human", "text", "someone", "someone", thread_id="\n", host="box")
    batch = MessageBatch(VERSION, "p", "store", 1, [msgspec.Raw(msgspec.msgpack.encode(bad))])
    server.put("odd", msgspec.msgpack.encode(batch))
    [(data,)] = until(lambda: sql(far, "SELECT letter FROM unconfirmed WHERE host = 'odd'"))
    assert "box refuses it (a thread is" in msgspec.msgpack.decode(data, type=RemoteMessage).body


def test_what_the_server_dropped_comes_back_and_so_does_a_dropped_note(world, far, server):
    join(world, server.start(), "near"), join(far, server, "box")
    send(world, "box:human", "first")
    all_settled(world)
    far.gr("daemon", "stop")
    dropped = send(world, "box:human", "dropped")
    all_shipped(world)
    drop_messages_of(server, "near", world)
    misdirected = send(world, "box:nobody", "misdirected")
    send(world, "box:human", "third")
    all_shipped(world)
    world.gr("daemon", "stop")
    far.gr("daemon", "start")
    hears(far, None, ["first", "third"])
    all_shipped(far)
    drop_messages_of(server, "box", far)
    send(far, "near:human", "hello")
    far.gr("daemon", "reload")  # Its receipts were dropped too, and a new connection repeats them.

    world.gr("daemon", "start")
    assert "no longer had it" in comes_back(world, dropped).body
    assert "has no session" in comes_back(world, misdirected).body
    all_settled(world, far)
    assert len(posts(world)) == 3 and len(posts(far)) == 2


def drop_messages_of(server, host, world):
    """Remove a host's messages from the server.

    A later batch stays there, or the host would notice the loss and send them all again.
    """
    world.gr("msg", "pub", "-t", "t", "later")
    all_shipped(world)
    server.manage("purge_stream", STREAM, subject=f"graith.graith.from.{host}", keep=1)


def test_what_waits_past_the_retention_comes_back(world, far, server):
    join(world, server.start(), "near", retention="4s"), join(far, server, "box", retention="4s")
    send(world, "box:human", "arrives")
    all_settled(world)
    far.gr("daemon", "stop")
    assert "has not confirmed it in 4s" in comes_back(world, send(world, "box:human", "away")).body
    far.gr("daemon", "start")
    send(world, "box:human", "back")
    hears(far, None, ["arrives", "back"])
    all_settled(world)

    server.kill()
    world.configure(server.table("near", retention="1s")), world.gr("daemon", "reload")
    note = comes_back(world, send(world, "nowhere:x", "no link"))
    assert "could not be sent for 1s" in note.body
    world.configure(server.table("near")), world.gr("daemon", "reload")
    stranded = send(world, "box:human", "stranded")
    world.configure('[messages.nats]\nretention = "1s"'), world.gr("daemon", "restart")
    assert "has no url" in comes_back(world, stranded).body
    assert len(posts(world)) == 3


def test_what_the_server_refuses_comes_back_and_holds_up_nothing(world, far, server):
    limits = {"max_bytes": 20_000, "discard": "new"}
    server.start().manage("add_stream", name=STREAM, subjects=["graith.graith.from.*"], **limits)
    join(world, server, "near"), join(far, server, "box")
    send(world, "box:human", "zero")
    all_settled(world)
    server.kill()
    mixed = [("box:human", "one"), ("box:human", "x" * 30_000), ("nowhere:x", "lost"), ("box:human", "two")]
    ids = [send(world, address, body) for address, body in mixed]

    # Both files become those of a graith that knew no receipts.
    for each in world, far:
        each.gr("daemon", "stop")
        sql(each, "DROP TABLE unconfirmed"), sql(each, "DROP TABLE taken")
    server.start()
    world.gr("daemon", "start"), far.gr("daemon", "start")
    hears(far, None, ["zero", "one", "two"])
    assert "the NATS server refuses it" in comes_back(world, ids[1]).body
    assert "no machine has joined as nowhere" in comes_back(world, ids[2]).body
    all_settled(world)
    assert len(posts(world)) == 2
