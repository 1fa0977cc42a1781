"""Checks the connection to the NATS server, which carries messages between machines."""

import asyncio
import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from graithd.doctor.context import DoctorContext, DoctorResult
from graithd.messaging.nats.address import check_installed, own_host_name, url_without_secrets
from protocol.config.schema import Nats
from protocol.errors import GraithError
from protocol.paths import is_locked, tilde
from protocol.text import counted


def check(context: DoctorContext) -> Iterator[DoctorResult]:
    paths, settings = context.paths, context.config.messages.nats
    unsent = _query_one(paths.messages, "SELECT count(*) FROM outbox WHERE sent_at IS NULL")
    if settings.url:
        try:
            check_installed()
            holder = asyncio.run(_read_name_holder(settings))
        except GraithError as error:
            yield DoctorResult(
                "failure",
                error.message,
                error.hint or "check that server, and [messages.nats] in your config",
            )
        else:
            yield _report_membership(context, holder)
    if unsent:
        waiting = f"the outbox holds {counted(int(unsent), 'message')} for other machines"
        yield DoctorResult("warning", waiting, "all are sent once the daemon has a link to the NATS server")
    elif settings.url:
        yield DoctorResult("ok", "the outbox has nothing to send")


async def _read_name_holder(settings: Nats) -> str | None:
    from graithd.messaging.nats.connection import NatsConnection

    async with NatsConnection(settings, own_host_name(settings)).connected() as connection:
        return await connection.name_holder()


def _report_membership(context: DoctorContext, holder: str | None) -> DoctorResult:
    paths, settings = context.paths, context.config.messages.nats
    name, answers = own_host_name(settings), f"{url_without_secrets(settings)} answers, with JetStream"
    if holder and holder != _query_one(paths.messages, "SELECT store FROM link"):
        return DoctorResult("failure", f"another machine has joined as {name}", "set messages.nats.host")
    if holder:
        return DoctorResult("ok", f"{answers}, and this machine has joined as {name}")
    if is_locked(paths.daemon_lock):
        hint = f"run `gr daemon reload`; if that does not help, see {tilde(paths.log)}"
        return DoctorResult("warning", f"{answers}, but the daemon has not joined", hint)
    return DoctorResult("ok", f"{answers}, and the daemon will join as {name}")


def _query_one(path: Path, query: str) -> int | str | None:
    """Return the first value that a query gives, or None if there is none or the database cannot be read.

    The `state` check reports a damaged database.
    """
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database,
    ):
        return next((value for (value,) in database.execute(query)), None)
    return None
