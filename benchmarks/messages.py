"""Measures the message store's confirmed writes, and its reads of a long stream."""

import contextlib
import select
import sqlite3
import time
from statistics import median

from benchmarks.harness import Measurement
from protocol.messages.messaging import Ack, ListTopics, Publish, Published, ReadPosts

BODY = "The tests are green now, so please rebase on main and run them again."


def publish(world):
    world.gr("daemon", "start")
    clients, confirmed = [world.client() for _ in range(8)], 0
    began = time.perf_counter()
    for client in clients:
        client.send(Publish("bench", BODY))
    # Each publisher has one message in flight, and sends the next when that is confirmed.
    while confirmed < 40_000:
        for client in select.select(clients, [], [])[0]:
            assert isinstance(client.next(), Published)
            confirmed += 1
            client.send(Publish("bench", BODY))
    each = (time.perf_counter() - began) / confirmed * 1e6
    yield Measurement(
        f"8 publishers, a confirmed message ({1e6 / each:,.0f} a second)", each, 200, "µs", "limit", 1
    )


def unread(world):
    times = []
    for count in 10_000, 1_000_000:
        world.gr("daemon", "start")
        world.gr("daemon", "stop")
        with contextlib.closing(sqlite3.connect(world.paths.messages)) as database, database:
            rows = (
                (f"m{n}", n, f"s{count}", BODY, "human", "human", None, None, 0) for n in range(1, count + 1)
            )
            database.executemany("INSERT INTO messages VALUES (?,?,?,?,?,?,?,?,?)", rows)
        world.gr("daemon", "start")
        client = world.client()
        client.request(Ack(f"s{count}", count - 10))
        times.append(median(_query_time(client, f"s{count}") for _ in range(2001)))
    yield Measurement("Unread query on 1M messages", *reversed(times), "ms", "graith on 10k", 2)


def _query_time(client, stream):
    began = time.perf_counter()
    assert len(client.request(ReadPosts(stream=stream)).posts) == 10
    client.request(ListTopics())
    return (time.perf_counter() - began) * 1000
