"""Keeps a connection to the NATS server, and sends the outbox over it."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Coroutine

import msgspec

from graithd.flows.messages.nats_bounce import Bouncer
from graithd.flows.messages.nats_receive import NatsReceiver
from graithd.messaging.nats.connection import BatchRefused, NatsConnection
from graithd.messaging.nats.outbox import Bookmark, Outbox
from graithd.messaging.nats.wire import RemoteMessage
from graithd.state.fleet import Fleet
from protocol.errors import GraithError

log = logging.getLogger(__name__)

FIRST_RETRY_PAUSE, MAX_RETRY_PAUSE = 0.1, 5.0  # The pause doubles with each failure.
HEARTBEAT_INTERVAL = 6 * 3600


async def stay_connected(fleet: Fleet, outbox: Outbox, bouncer: Bouncer) -> None:
    """Exchange messages with the server until cancelled, and reconnect after every failure."""
    receiver = NatsReceiver(fleet, outbox, bouncer)
    pause, logged, outbox.problem = FIRST_RETRY_PAUSE, "", ""
    while True:
        began = time.monotonic()
        try:
            await _exchange(fleet, outbox, receiver, bouncer)
        except GraithError as error:
            outbox.problem = str(error)
            if time.monotonic() - began > 60:
                pause, logged = FIRST_RETRY_PAUSE, ""
            if outbox.problem != logged:
                log.warning(logged := outbox.problem)
                if error.code == "name_in_use" and pause == FIRST_RETRY_PAUSE:
                    receiver.warn(f"no message reaches another machine: {error}")
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 2, MAX_RETRY_PAUSE)


async def _exchange(fleet: Fleet, outbox: Outbox, receiver: NatsReceiver, bouncer: Bouncer) -> None:
    """Connect to the NATS server, and send and receive messages until the connection fails. Then raise."""
    settings = fleet.settings.config.messages.nats
    await _prune(fleet, outbox)
    async with NatsConnection(settings, outbox.host).connected() as connection:
        oldest = await connection.open_stream()
        bookmark = await outbox.join(connection)
        await connection.claim_name(lambda: outbox.store_id)
        through = await outbox.resume(connection)
        marked = await connection.batch_at(bookmark.seq) if bookmark.seq else None
        if not marked or marked.id != bookmark.batch_id:
            if 0 < bookmark.seq < oldest - 1:
                receiver.warn("this machine was away for longer than the NATS server keeps messages")
            await outbox.save_bookmark(bookmark := Bookmark(0, ""))
        outbox.connection, outbox.problem, outbox.server_retention = connection, "", connection.retention
        try:
            sending = _NatsSender(fleet, connection, outbox, bouncer, through).run()
            await run_until_first_ends(
                sending, receiver.receive(connection, bookmark), connection.lost.wait()
            )
        finally:
            outbox.connection = None
        raise ConnectionError("the connection ended")


async def _prune(fleet: Fleet, outbox: Outbox) -> None:
    if retention := fleet.settings.config.messages.nats.retention:
        await outbox.prune(fleet.clock.cutoff(retention))


class _NatsSender:
    """Sends the outbox over one NATS connection, and tells other machines which of their messages arrived."""

    def __init__(
        self, fleet: Fleet, connection: NatsConnection, outbox: Outbox, bouncer: Bouncer, through: int
    ) -> None:
        self._fleet, self._connection, self._outbox, self._bouncer = fleet, connection, outbox, bouncer
        self._through = through  # This is the number of the last message that the server has.
        # After a batch is refused, messages up to this number are sent one by one, to find those that the
        # server refuses.
        self._singly_through = 0

    async def run(self) -> None:
        outbox = self._outbox
        limits = self._fleet.settings.config.messages.nats.retention, self._connection.retention
        interval = min(limit / 2 or HEARTBEAT_INTERVAL for limit in (*limits, 2 * HEARTBEAT_INTERVAL))
        while True:
            await self._send_receipts()
            due = time.monotonic() + interval
            while time.monotonic() < due:
                outbox.has_work.clear()
                if outbox.receipts.changed:
                    await self._send_receipts()
                if not await self._send_next():
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(due - time.monotonic()):
                            await outbox.has_work.wait()
            await _prune(self._fleet, outbox)

    async def _send_receipts(self) -> None:
        self._outbox.receipts.changed = False
        try:
            for taken in self._outbox.receipts.pages(self._connection.max_batch_bytes):
                await self._connection.send_batch(self._outbox.store_id, self._through, [], taken)
        except BatchRefused as error:  # A full stream can still be read.
            log.warning("cannot send receipts", extra={"error": error})

    async def _send_next(self) -> bool:
        """Send the outbox's next batch of messages to the NATS server, and return whether the outbox had any.

        A message that cannot be sent is taken out, and its sender is told.
        """
        outbox, connection = self._outbox, self._connection
        rows = await outbox.messages_after(
            self._through, 0 if self._through < self._singly_through else connection.max_batch_bytes
        )
        messages, last = [], None
        for data, was_sent in rows:
            message = msgspec.msgpack.decode(data, type=RemoteMessage)
            if (not was_sent or len(data) > connection.max_batch_bytes) and (
                refusal := await outbox.send_error(message)
            ):
                await self._bouncer.bounce_refused(message, refusal)
            else:
                messages.append(data)
                last = message
        if not last:
            return bool(rows)
        try:
            await connection.send_batch(outbox.store_id, last.number, messages, {})
        except BatchRefused as refusal:
            if len(messages) == 1:
                await self._bouncer.bounce_refused(last, refusal)
            else:
                self._singly_through = last.number
        else:
            before, self._through = self._through, last.number
            await outbox.mark_sent(last.number, before)
        return True


async def run_until_first_ends(*coroutines: Coroutine[object, object, object]) -> None:
    """Run coroutines until one of them ends, then cancel the rest, and raise its error if it had one."""
    tasks = [*map(asyncio.create_task, coroutines)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            _cancel(task)
        # No task outlives this call, even if the call is cancelled.
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()


def _cancel(task: asyncio.Task[object]) -> None:
    """Cancel a task every second until it ends.

    Once is not enough: nats-py, and `wait_for` before Python 3.12, can swallow a cancellation.
    """
    if task.cancel():
        task.get_loop().call_later(1, _cancel, task)
