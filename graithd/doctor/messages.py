"""The link that carries messages between machines."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from graithd.doctor.examination import Found, Installation
from graithd.messaging.nats.address import check_installed, own_name, server_of
from protocol.config.schema import Nats
from protocol.errors import GraithError
from protocol.paths import is_locked, tilde
from protocol.text import counted


def link(installation: Installation) -> Iterator[Found]:
    paths, settings = installation.paths, installation.config.messages.nats
    unsent = _stored(paths.messages, "SELECT count(*) FROM outbox WHERE sent_at IS NULL")
    if settings.url:
        try:
            check_installed()
            holder = asyncio.run(_holder(settings))
        except GraithError as error:
            yield Found("failure", error.message, error.hint or "see to that server, or to [messages.nats]")
        else:
            yield _membership(installation, holder)
    if unsent:
        waiting = f"the outbox holds {counted(int(unsent), 'message')} for other machines"
        yield Found("warning", waiting, "all are sent once the daemon has a link to the NATS server")
    elif settings.url:
        yield Found("ok", "the outbox has nothing to send")


async def _holder(settings: Nats) -> str | None:
    from graithd.messaging.nats.connection import Link

    async with Link(settings, own_name(settings)).connected() as connection:
        return await connection.holder()


def _membership(installation: Installation, holder: str | None) -> Found:
    paths, settings = installation.paths, installation.config.messages.nats
    name, answers = own_name(settings), f"{server_of(settings)} answers, with JetStream"
    if holder and holder != _stored(paths.messages, "SELECT store FROM link"):
        return Found("failure", f"another machine has joined as {name}", "set messages.nats.host")
    if holder:
        return Found("ok", f"{answers}, and this machine has joined as {name}")
    if is_locked(paths.daemon_lock):
        hint = f"run `gr daemon reload`; if that does not help, see {tilde(paths.log)}"
        return Found("warning", f"{answers}, but the daemon has not joined", hint)
    return Found("ok", f"{answers}, and the daemon will join as {name}")


def _stored(path: Path, query: str) -> int | str | None:
    """None also where there is no such table, or the file is bad, which its own check reports."""
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database,
    ):
        return next((value for (value,) in database.execute(query)), None)
    return None
