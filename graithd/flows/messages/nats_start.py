"""Starts the exchange of messages over NATS, and restarts it when the config is reloaded.

The NATS modules are imported late, so that a daemon that has never used [messages.nats] does not load them.
"""

import asyncio
from typing import TYPE_CHECKING

from graithd.state.fleet import Fleet
from protocol.errors import GraithError

if TYPE_CHECKING:
    from graithd.flows.messages.nats_bounce import Bouncer
    from graithd.messaging.nats.outbox import Outbox


async def apply_nats_config(fleet: Fleet) -> list[str]:
    """Apply the [messages.nats] settings, and return warnings.

    A problem is only a warning, because it must not keep the daemon from starting.
    """
    nats, settings = fleet.nats, fleet.settings.config.messages.nats
    try:
        if not settings.url:
            nats.outbox = None
            return []
        from graithd.messaging.nats.address import check_installed, own_host_name
        from graithd.messaging.nats.outbox import Outbox

        nats.outbox = nats.outbox or await Outbox.open(fleet.messages)
        nats.outbox.host = own_host_name(settings)
        check_installed()
    except GraithError as error:
        return [f"no message reaches another machine: {error}"]
    finally:
        nats.reconfigured.set()
    return []


async def run_nats_exchange(fleet: Fleet) -> None:
    """Send and receive messages over NATS while the daemon runs, starting again at each config reload."""
    nats = fleet.nats
    while True:
        nats.reconfigured.clear()
        if not (outbox := nats.outbox or await _leftover_outbox(fleet)):
            await nats.reconfigured.wait()
            continue
        from graithd.flows.messages.nats_bounce import Bouncer

        bouncer = Bouncer(fleet, outbox)
        bouncing = asyncio.create_task(bouncer.run())
        try:
            await _connect_until_reload(fleet, outbox, bouncer)
        finally:
            bouncing.cancel()


async def _leftover_outbox(fleet: Fleet) -> "Outbox | None":
    """Open the outbox of a machine whose [messages.nats] was removed, so that its messages still bounce."""
    if not await fleet.messages.sql("SELECT 1 FROM sqlite_master WHERE name = 'outbox'"):
        return None
    from graithd.messaging.nats.outbox import Outbox

    return await Outbox.open(fleet.messages)


async def _connect_until_reload(fleet: Fleet, outbox: "Outbox", bouncer: "Bouncer") -> None:
    from graithd.messaging.nats.address import check_installed

    try:
        if outbox is not fleet.nats.outbox:
            raise GraithError("no_link", "[messages.nats] has no url")
        check_installed()
    except GraithError as error:
        outbox.problem = str(error)
        await fleet.nats.reconfigured.wait()
    else:
        from graithd.flows.messages.nats_send import run_until_first_ends, stay_connected

        await run_until_first_ends(stay_connected(fleet, outbox, bouncer), fleet.nats.reconfigured.wait())
