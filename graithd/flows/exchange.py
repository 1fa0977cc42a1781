"""Keeps a link to the NATS server, and sends the outbox over it."""

import asyncio
import contextlib
import logging
import random
import time
from collections.abc import Coroutine

import msgspec

from graithd.flows.arrivals import Arrivals
from graithd.messaging.letters import Letter
from graithd.messaging.link import Link
from graithd.messaging.outbox import Bookmark, Outbox
from graithd.sessions.fleet import Fleet
from protocol.config.schema import Nats
from protocol.errors import GraithError

log = logging.getLogger(__name__)

FIRST_RETRY, LONGEST_RETRY = 0.1, 5.0  # The pause doubles with each failure.
GREETING_INTERVAL = 6 * 3600


async def stay_linked(fleet: Fleet, outbox: Outbox) -> None:
    settings, arrivals = fleet.settings.config.messages.nats, Arrivals(fleet, outbox)
    pause, logged, outbox.problem = FIRST_RETRY, "", ""
    while True:
        began = time.monotonic()
        try:
            await _exchange(settings, outbox, arrivals)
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


async def _exchange(settings: Nats, outbox: Outbox, arrivals: Arrivals) -> None:
    await outbox.prune(settings.retention)
    async with Link(settings, outbox.host).connected() as link:
        oldest = await link.open_stream()
        bookmark = await outbox.join(link)
        await link.claim_name(lambda: outbox.store_id)
        through = await outbox.resume(link)
        marked = await link.parcel_at(bookmark.seq) if bookmark.seq else None
        if not marked or marked.id != bookmark.parcel:
            if 0 < bookmark.seq < oldest - 1:
                arrivals.warn("this machine was away for longer than the NATS server keeps messages")
            await outbox.keep(bookmark := Bookmark(0, ""))
        outbox.link, outbox.problem = link, ""
        try:
            sending = _send(settings, link, outbox, arrivals, through)
            await first_of(sending, arrivals.receive(link, bookmark), link.lost.wait())
        finally:
            outbox.link = None
        raise ConnectionError("the connection ended")


async def _send(settings: Nats, link: Link, outbox: Outbox, arrivals: Arrivals, through: int) -> None:
    interval = min(GREETING_INTERVAL, settings.retention / 2 or GREETING_INTERVAL)
    while True:
        await link.ship(outbox.store_id, through, [])
        due = time.monotonic() + interval
        while time.monotonic() < due:
            outbox.posted.clear()
            rows, letters = await outbox.after(through, link.room), []
            for data, was_sent in rows:
                letter = msgspec.msgpack.decode(data, type=Letter)
                if (not was_sent or len(data) > link.room) and (objection := await outbox.objection(letter)):
                    await arrivals.give_back(letter, objection)
                else:
                    letters.append(data)
                    through = letter.number
            if letters:
                await link.ship(outbox.store_id, through, letters)
                await outbox.mark_sent(through)
            if not rows:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(due - time.monotonic()):
                        await outbox.posted.wait()
        await outbox.prune(settings.retention)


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
