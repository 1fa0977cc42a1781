"""Tests messages from graith itself to a session that is purged while they are on their way."""

import asyncio

from graithd.flows.messages.send import tell
from tests.support.fleet import fleet_of


def test_a_purged_session_is_sent_nothing(tmp_path):
    fleet, published = fleet_of(tmp_path, "a"), []
    session = fleet.find("a")

    async def publish(draft):
        published.append(draft.body)
        if session.is_stored:
            await fleet.remove(session)

    async def tell_twice():
        await tell(session, "during the purge")
        await tell(session, "after the purge")

    fleet.messages.publish = publish
    fleet.messages.unread = fleet.messages.cursor = fleet.messages.last_seq = lambda *_: 1
    with fleet.event_log.subscribe() as events:
        asyncio.run(tell_twice())
        fleet.event_log.emit("a", "message", "is the first event")
        assert asyncio.run(events.take()).type == "message"
    assert published == ["during the purge"]
