"""The way to other machines' messages, which a daemon with no [messages.nats] neither imports nor runs."""

from graithd.sessions.fleet import Fleet
from protocol.errors import GraithError


async def relink(fleet: Fleet) -> list[str]:
    """Applies the config, and returns warnings. Nothing here may keep the agents' daemon away."""
    messages, settings = fleet.messages, fleet.settings.config.messages.nats
    try:
        if not settings.url:
            messages.outbox = None
            return []
        from graithd.messaging.address import check_installed, own_name
        from graithd.messaging.outbox import Outbox

        messages.outbox = messages.outbox or await Outbox.open(messages)
        messages.outbox.host = own_name(settings)
        check_installed()
    except GraithError as error:
        return [f"no message reaches another machine: {error}"]
    finally:
        messages.relinked.set()
    return []


async def run_link(fleet: Fleet) -> None:
    messages = fleet.messages
    while True:
        messages.relinked.clear()
        if not (outbox := messages.outbox):
            await messages.relinked.wait()
            continue
        from graithd.messaging.address import check_installed

        try:
            check_installed()
        except GraithError as error:
            outbox.problem = str(error)
            await messages.relinked.wait()
            continue
        from graithd.flows.exchange import first_of, stay_linked

        await first_of(stay_linked(fleet, outbox), messages.relinked.wait())
