"""Tests that old sessions and messages are removed on time, even when the clock is wrong."""

import asyncio
import time
from datetime import timedelta

import msgspec

from graithd.flows import retention
from graithd.state.records import now
from graithd.state.retention_clock import CONFIRM_AFTER, MAX_GAPS, ClockReadings
from tests.support.clock import FakeClock
from tests.support.fleet import fleet_of
from tests.support.waiting import until

HOUR, DAY = 3600, 86400
START = 1_800_000_000
RETENTION = 14 * DAY


def run_for(readings, seconds):
    for _ in range(int(seconds // 60)):
        readings.advance(readings.wall + 60, 60)


def jump(readings, seconds):
    readings.advance(readings.wall + seconds, 0)


def expired(readings, stamp, retention=RETENTION):
    return stamp <= readings.cutoff(retention)


def test_a_clock_that_is_ahead_for_a_while_expires_nothing_and_delays_little():
    readings = ClockReadings(START)
    for _ in range(3):
        jump(readings, 30 * DAY)
        run_for(readings, CONFIRM_AFTER - HOUR)
        assert not expired(readings, START)
        jump(readings, -30 * DAY)
    run_for(readings, START + RETENTION - readings.wall - 60)
    assert not expired(readings, START)
    run_for(readings, 60)
    assert expired(readings, START)


def test_what_is_stamped_while_the_clock_is_behind_keeps_its_whole_retention():
    readings = ClockReadings(START)
    jump(readings, -START)
    run_for(readings, HOUR)
    stamp = readings.wall
    jump(readings, START)
    run_for(readings, RETENTION - 60)
    assert not expired(readings, stamp)
    run_for(readings, 60)
    assert expired(readings, stamp) and expired(readings, START)


def test_nights_with_the_machine_off_count():
    readings, days = ClockReadings(START), 0
    while not expired(readings, START):
        jump(readings, 16 * HOUR)
        run_for(readings, 8 * HOUR)
        days += 1
    assert days == 15


def test_a_short_retention_works_right_after_a_gap_and_gaps_are_bounded():
    readings = ClockReadings(START)
    for _ in range(MAX_GAPS * 2):
        jump(readings, DAY)
    assert len(readings.gaps) == MAX_GAPS and not expired(readings, START, 1)
    stamp = readings.wall
    readings.advance(stamp + 1, 1)
    assert expired(readings, START, 1) and expired(readings, stamp, 1)


def test_the_daemon_keeps_trash_and_messages_while_its_clock_is_ahead(world):
    clock = FakeClock(world)
    world.configure('[messages]\nmax_age = "7d"')
    clock.start_daemon()
    world.new("a")
    world.gr("delete", "a")
    world.gr("msg", "pub", "-t", "t", "x")

    def kept():
        world.gr("daemon", "reload")  # A reload removes what has expired before it answers.
        deleted, [topic] = world.json("list", "--deleted")["sessions"], world.json("msg", "topics")["topics"]
        return len(deleted), topic["total"]

    clock.set_ahead(30 * DAY)
    assert kept() == (1, 1)
    clock.set_ahead(0)
    assert kept() == (1, 1)
    world.crash_machine()
    clock.set_ahead(30 * DAY)
    clock.start_daemon()
    assert kept() == (1, 1)
    world.gr("daemon", "stop")
    world.paths.clock.unlink()
    clock.start_daemon()
    assert kept() == (1, 1)

    readings = msgspec.json.decode(world.paths.clock.read_bytes(), type=ClockReadings)
    assert readings.wall > time.time() + 29 * DAY
    world.gr("daemon", "stop")
    readings.gaps[0].running_since = CONFIRM_AFTER
    world.paths.clock.write_bytes(msgspec.json.encode(readings))
    clock.start_daemon()
    until(lambda: kept() == (0, 0))


def test_a_session_that_is_deleted_anew_during_other_purges_gets_its_full_retention(tmp_path, monkeypatch):
    fleet, purged = fleet_of(tmp_path, "deleted-anew", "slow"), []
    fleet.messages.prune = lambda cutoff: asyncio.sleep(0)
    monkeypatch.setattr(fleet.clock, "cutoff", lambda age: time.time() - DAY)

    async def purge(fleet, session):
        purged.append(session.name)
        await fleet.find_deleted("deleted-anew").observe(deleted_at=now())  # As a restore and a delete do.

    async def remove_expired():
        await fleet.find("deleted-anew").observe(deleted_at=now() - timedelta(days=3))
        await fleet.find("slow").observe(deleted_at=now() - timedelta(days=2))
        await retention.remove_expired(fleet)

    monkeypatch.setattr(retention, "purge", purge)
    asyncio.run(remove_expired())
    assert purged == ["slow"]
