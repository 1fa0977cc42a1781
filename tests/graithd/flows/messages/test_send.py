import contextlib
import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from protocol.errors import GraithError
from protocol.messages.messaging import MAX_BODY, Publish
from tests.support.waiting import until


def bodies(world, *args, **options):
    return [post["body"] for post in world.lines("msg", *args, **options)]


def printed(process):
    return [json.loads(line) for line in process.output.read_text().split("\n")[:-1]]


def test_each_subscriber_has_its_own_cursor(world):
    agent = world.probe("a")
    world.gr("msg", "pub", "--topic", "news", "one", "--thread", "t1", "--reply-to", "back", env=agent.env)
    world.gr("msg", "pub", "-t", "news", "two")
    first, second = world.lines("msg", "sub", "-t", "news", "--ack")
    assert first == {
        "id": first["id"],
        "seq": 1,
        "stream": "news",
        "body": "one",
        "created_at": first["created_at"],
        "sender_id": agent.session["id"],
        "is_the_person": False,
        "sender_name": "a",
        "thread_id": "t1",
        "reply_to": "back",
    }
    assert (second["seq"], second["sender_name"]) == (2, "human")
    assert bodies(world, "sub", "-t", "news") == []
    assert (
        bodies(world, "sub", "-t", "news", "--all")
        == bodies(world, "sub", "-t", "news", env=agent.env)
        == ["one", "two"]
    )
    assert world.json("msg", "topics", env=agent.env)["topics"][0]["unread"] == 2
    world.gr("msg", "ack", "-t", "news", env=agent.env)
    assert world.json("msg", "topics", env=agent.env)["topics"][0]["unread"] == 0
    assert world.gr("msg", "topics").splitlines()[1].split() == ["news", "2", "0"]


def test_acknowledging_a_thread_leaves_the_others_unread(world):
    for thread in "a", "b":
        world.gr("msg", "pub", "-t", "t", f"in {thread}", "--thread", thread)
    assert bodies(world, "sub", "-t", "t", "--thread", "b", "--ack") == ["in b"]
    assert bodies(world, "sub", "-t", "t", "--thread", "b") == []
    world.gr("daemon", "restart")
    assert bodies(world, "sub", "-t", "t") == ["in a"]
    assert world.json("msg", "topics")["topics"][0]["unread"] == 1
    assert bodies(world, "sub", "-t", "t", "--all") == ["in a", "in b"]


def test_send_reaches_inboxes_up_and_down_the_tree(world):
    parent = world.probe("parent")
    child = world.probe("child", env=parent.env)
    world.new("grandchild", env=child.env)
    sent = world.json("msg", "send", "--children", "rebase", env=parent.env)["messages"]
    assert [(m["session"], m["notified"]) for m in sent] == [("child", "queued"), ("grandchild", "queued")]
    assert world.info("child")["unread"] == 1
    assert world.refused("msg", "sub", "-t", "inbox:child", env=parent.env)["code"] == "forbidden"
    assert bodies(world, "inbox", env=child.env) == ["rebase"]
    assert (bodies(world, "inbox", env=child.env), world.info("child")["unread"]) == ([], 0)
    assert (
        world.json("msg", "send", "--parent", "--quiet", "done", env=child.env)["messages"][0]["notified"]
        == "quiet"
    )
    assert bodies(world, "inbox", env=parent.env) == ["done"]
    assert "no parent" in world.refused("msg", "send", "--parent", "x", env=parent.env)["message"]
    assert world.refused("msg", "send", "--children", "x")["code"] == "no_session"
    assert world.refused("msg", "send", "nobody", "x")["code"] == "not_found"
    assert world.refused("msg", "send", "child")["code"] == "usage"
    assert child.input == b""


def test_wait_returns_what_is_unread_or_the_next_to_arrive_or_times_out(world):
    assert world.refused("msg", "sub", "-t", "t", "--wait", "--timeout", "50ms")["code"] == "timeout"
    waiting = world.start("--json", "msg", "sub", "-t", "t", "--wait", "--thread", "mine")
    world.gr("msg", "pub", "-t", "t", "other")
    assert bodies(world, "sub", "-t", "t", "--wait", "--timeout", "0") == ["other"]
    assert waiting.poll() is None
    world.gr("msg", "pub", "-t", "t", "wanted", "--thread", "mine")
    assert waiting.wait() == 0
    assert [post["body"] for post in printed(waiting)] == ["wanted"]


def test_follower_sees_every_confirmed_message_once_across_kills_and_restarts(world):
    world.gr("daemon", "start")
    follower = world.start("--json", "msg", "sub", "-t", "t", "--follow", "--ack")
    confirmed = []

    def publish(client):
        with contextlib.suppress(GraithError):
            for _ in range(300):
                confirmed.append(client.request(Publish("t", "x")).id)

    for interrupt in world.kill, lambda: world.gr("daemon", "restart"), world.kill:
        with ThreadPoolExecutor(4) as pool:
            goal = len(confirmed) + 50
            pool.map(publish, [world.client() for _ in range(4)])
            until(lambda goal=goal: len(confirmed) > goal)
            interrupt()
    last = world.json("msg", "pub", "-t", "t", "last")["seq"]
    until(lambda: len(printed(follower)) >= last)
    assert [post["seq"] for post in printed(follower)] == list(range(1, last + 1))
    assert set(confirmed) <= {post["id"] for post in printed(follower)}
    until(lambda: bodies(world, "sub", "-t", "t") == [])


def test_bodies_up_to_the_limit_arrive_whole_and_larger_ones_are_refused(world):
    largest = "é" * (MAX_BODY // 2)
    for _ in range(5):
        world.gr("msg", "pub", "-t", "t", "--file", "-", input=largest)
    assert bodies(world, "sub", "-t", "t") == [largest] * 5
    for body in largest + "x", "\x01" * MAX_BODY:
        assert world.refused("msg", "pub", "-t", "t", "--file", "-", input=body)["code"] == "too_large"
    assert world.refused("msg", "pub", "-t", "t", "--file", "/dev/zero")["code"] == "too_large"
    with pytest.raises(GraithError, match="1 MiB"):
        world.client().request(Publish("t", largest + "x"))


def test_text_stays_text(world):
    file = world.home / "message"
    file.write_bytes("\ufeff'); DROP TABLE messages; --\r\n\0修复\r\n".encode())
    world.gr("msg", "pub", "-t", "it's %", "--file", file)
    assert bodies(world, "sub", "-t", "it's %") == ["'); DROP TABLE messages; --\n\0修复\n"]
    file.write_bytes(b"caf\xe9")
    assert "not UTF-8" in world.refused("msg", "pub", "-t", "t", "--file", file)["message"]


def test_retention_by_count_and_by_age_never_reuses_a_number(world):
    world.configure("[messages]\nmax_per_stream = 2")
    for body in "abc":
        world.gr("msg", "pub", "-t", "t", body)
    assert bodies(world, "sub", "-t", "t", "--all") == ["b", "c"]
    world.configure('[messages]\nmax_age = "10ms"')
    world.gr("daemon", "reload")
    until(lambda: world.json("msg", "topics")["topics"][0]["total"] == 0)
    world.configure()
    world.gr("daemon", "restart")
    assert bodies(world, "sub", "-t", "t", "--all") == []
    assert world.json("msg", "pub", "-t", "t", "d")["seq"] == 4


@pytest.mark.parametrize(
    ("sql", "code"),
    [
        (None, "damaged_data"),
        ("PRAGMA user_version = 99", "newer_data"),
        ("CREATE TABLE theirs (x)", "foreign_data"),
    ],
)
def test_unreadable_store_is_kept_and_explained(world, sql, code):
    world.paths.make_run_dir()
    world.paths.messages.write_bytes(b"" if sql else b"not a database" * 100)
    if sql:
        with contextlib.closing(sqlite3.connect(world.paths.messages)) as database:
            database.execute(sql)
    before = world.paths.messages.read_bytes()
    assert world.refused("msg", "topics")["code"] == code
    assert world.paths.messages.read_bytes() == before
