"""Keeps a link to the NATS server, and sends the outbox over it."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Coroutine

import msgspec

from graithd.flows.messages.nats_bounce import Returns
from graithd.flows.messages.nats_receive import Arrivals
from graithd.messaging.nats.connection import BatchRefused, NatsConnection
from graithd.messaging.nats.outbox import Bookmark, Outbox
from graithd.messaging.nats.wire import RemoteMessage
from graithd.state.fleet import Fleet
from protocol.errors import GraithError

log = logging.getLogger(__name__)

FIRST_RETRY, LONGEST_RETRY = 0.1, 5.0  # The pause doubles with each failure.
GREETING_INTERVAL = 6 * 3600


async def stay_linked(fleet: Fleet, outbox: Outbox, returns: Returns) -> None:
    arrivals = Arrivals(fleet, outbox, returns)
    pause, logged, outbox.problem = FIRST_RETRY, "", ""
    while True:
        began = time.monotonic()
        try:
            await _exchange(fleet, outbox, arrivals, returns)
        except GraithError as error:
            outbox.problem = str(error)
            if time.monotonic() - began > 60:
                pause, logged = FIRST_RETRY, ""
            if outbox.problem != logged:
                log.warning(logged := outbox.problem)
                if error.code == "name_in_use" and pause == FIRST_RETRY:
                    arrivals.warn(f"no message reaches another machine: {error}")
        await asyncio.sleep(pause * random.uniform(0.5, 1))
        pause = min(pause * 2, LONGEST_RETRY)


async def _exchange(fleet: Fleet, outbox: Outbox, arrivals: Arrivals, returns: Returns) -> None:
    settings = fleet.settings.config.messages.nats
    await _prune(fleet, outbox)
    async with NatsConnection(settings, outbox.host).connected() as link:
        oldest = await link.open_stream()
        bookmark = await outbox.join(link)
        await link.claim_name(lambda: outbox.store_id)
        through = await outbox.resume(link)
        marked = await link.batch_at(bookmark.seq) if bookmark.seq else None
        if not marked or marked.id != bookmark.batch_id:
            if 0 < bookmark.seq < oldest - 1:
                arrivals.warn("this machine was away for longer than the NATS server keeps messages")
            await outbox.save_bookmark(bookmark := Bookmark(0, ""))
        outbox.connection, outbox.problem, outbox.server_retention = link, "", link.retention
        try:
            sending = _Sender(fleet, link, outbox, returns, through).run()
            await first_of(sending, arrivals.receive(link, bookmark), link.lost.wait())
        finally:
            outbox.connection = None
        raise ConnectionError("the connection ended")


async def _prune(fleet: Fleet, outbox: Outbox) -> None:
    if retention := fleet.settings.config.messages.nats.retention:
        await outbox.prune(fleet.clock.cutoff(retention))


class _Sender:
    def __init__(
        self, fleet: Fleet, link: NatsConnection, outbox: Outbox, returns: Returns, through: int
    ) -> None:
        self._fleet, self._link, self._outbox, self._returns = fleet, link, outbox, returns
        self._through = through  # The last letter that the server has.
        self._singly_through = 0  # Letters of a refused parcel go one by one, to find those that it refuses.

    async def run(self) -> None:
        outbox, limits = (
            self._outbox,
            (self._fleet.settings.config.messages.nats.retention, self._link.retention),
        )
        interval = min(limit / 2 or GREETING_INTERVAL for limit in (*limits, 2 * GREETING_INTERVAL))
        while True:
            await self._greet()
            due = time.monotonic() + interval
            while time.monotonic() < due:
                outbox.has_work.clear()
                if outbox.receipts.changed:
                    await self._greet()
                if not await self._send_next():
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(due - time.monotonic()):
                            await outbox.has_work.wait()
            await _prune(self._fleet, outbox)

    async def _greet(self) -> None:
        self._outbox.receipts.changed = False
        try:
            for taken in self._outbox.receipts.pages(self._link.max_batch_bytes):
                await self._link.send_batch(self._outbox.store_id, self._through, [], taken)
        except BatchRefused as error:  # A full stream can still be read.
            log.warning("cannot send receipts", extra={"error": error})

    async def _send_next(self) -> bool:
        """Whether the outbox had anything."""
        outbox, link = self._outbox, self._link
        rows = await outbox.messages_after(
            self._through, 0 if self._through < self._singly_through else link.max_batch_bytes
        )
        letters, last = [], None
        for data, was_sent in rows:
            letter = msgspec.msgpack.decode(data, type=RemoteMessage)
            if (not was_sent or len(data) > link.max_batch_bytes) and (
                objection := await outbox.send_error(letter)
            ):
                await self._returns.give_back(letter, objection)
            else:
                letters.append(data)
                last = letter
        if not last:
            return bool(rows)
        try:
            await link.send_batch(outbox.store_id, last.number, letters, {})
        except BatchRefused as refusal:
            if len(letters) == 1:
                await self._returns.give_back(last, refusal)
            else:
                self._singly_through = last.number
        else:
            before, self._through = self._through, last.number
            await outbox.mark_sent(last.number, before)
        return True


async def first_of(*works: Coroutine[object, object, object]) -> None:
    """Ends the others once one has ended, and raises what that did."""
    tasks = [*map(asyncio.create_task, works)]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            _cancel(task)
        await asyncio.gather(*tasks, return_exceptions=True)  # Even if cancelled, it outlasts them all.
    for task in done:
        task.result()


def _cancel(task: asyncio.Task[object]) -> None:
    """Again and again: nats-py, and `wait_for` before Python 3.12, can swallow a cancellation."""
    if task.cancel():
        task.get_loop().call_later(1, _cancel, task)
