"""A session's state has one owner, and goes when the session does."""

import asyncio

import pytest

from graithd.state.records import now
from protocol.errors import GraithError
from tests.support.fleet import fleet_of
from tests.support.holders import InspectedDaemon
from tests.support.waiting import until


@pytest.mark.parametrize("watch", ["true", pytest.param("false", marks=pytest.mark.repositories)])
def test_nothing_in_the_daemon_holds_the_id_of_a_purged_session(world, team, watch):
    world.configure(f"[conflicts]\nwatch = {watch}\n")
    daemon = InspectedDaemon(world)
    team.start("a", "b")
    team.change("a", 1, "one thing")
    team.change("b", 1, "another")
    session_id = world.info("a")["id"]
    world.run("conflicts")
    assert world.info("b")["conflicts"] == ["a"]
    world.terminal("attach", "a").is_on("a")
    world.gr("type", "a", "exit")
    until(lambda: world.info("a")["status"] == "stopped")
    assert len(daemon.holders_of(session_id)) > 10
    world.gr("delete", "a")
    world.gr("purge", "a")
    until(lambda: not daemon.holders_of(session_id), describe=lambda: str(daemon.holders_of(session_id)))


@pytest.mark.parametrize("meanwhile", ["delete", "restore", "purge"])
def test_an_operation_is_refused_if_its_session_went_or_came_back_while_it_waited(tmp_path, meanwhile):
    async def run():
        fleet = fleet_of(tmp_path, "a")
        session, was_deleted = fleet.find("a"), meanwhile != "delete"
        await session.update(deleted_at=now() if was_deleted else None)

        async def operate():
            async with session.locked(deleted=was_deleted):
                pass

        async with session.locked(deleted=was_deleted):
            waiting = asyncio.create_task(operate())
            if meanwhile == "purge":
                await fleet.remove(session)
            else:
                await session.update(deleted_at=None if was_deleted else now())
            assert not waiting.done()
        with pytest.raises(GraithError, match="a was deleted or restored meanwhile"):
            await waiting

    asyncio.run(run())


def test_a_session_makes_no_console_until_one_is_used(tmp_path, monkeypatch):
    monkeypatch.delattr("graithd.state.live_session.Console")
    session = fleet_of(tmp_path, "a").find("a")
    assert (session.viewers, session.open_approvals) == ([], [])
    session.close()
