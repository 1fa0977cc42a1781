"""The message store, without a daemon."""

import asyncio

from graithd.messaging.store import MessageDraft, MessageStore


def test_forgetting_a_subscriber_drops_its_thread_acknowledgements(tmp_path):
    async def scenario():
        store = await MessageStore.open(tmp_path / "messages.sqlite")
        try:
            await store.publish(MessageDraft("topic", "hello", "sender", "sender", thread_id="thread"))
            await store.ack("reader", "topic", None, "thread")
            before = store.unread("reader", "topic")
            await store.forget("reader", "inbox:reader")
            return before, store.unread("reader", "topic")
        finally:
            await store.close()

    assert asyncio.run(scenario()) == (0, 1)
