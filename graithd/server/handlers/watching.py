"""Handles the requests that stream changes to a client: screens, resource usage, approvals and messages."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from graithd.flows.messages import send
from graithd.flows.resource_usage import follow_resource_usage
from graithd.server.authority import FAMILY, PERSON, UNSANDBOXED
from graithd.server.routing import Call, handles
from graithd.sessions import approve
from graithd.terminal.read_output import follow_screen
from protocol.messages import Done, Message
from protocol.messages import watching as wire
from protocol.messages.agents import Approvals

TRAFFIC_PAUSE = 0.1


async def _send_changes(call: Call, states: AsyncGenerator[Message, None]) -> Done:
    """Send the client each message of `states` that differs from the last, as fast as the client reads."""
    last = None
    async with contextlib.aclosing(states):
        async for state in states:
            if state != last:
                call.peer.send(last := state)
                await call.peer.drain()
    return Done()


@handles(wire.WatchScreen, FAMILY, waits=True)
async def watch_screen(call: Call, request: wire.WatchScreen) -> Done:
    session = call.fleet.find(request.session)
    return await _send_changes(call, follow_screen(session.console, session.id))


@handles(wire.WatchLoads, UNSANDBOXED, waits=True)
async def watch_loads(call: Call, request: wire.WatchLoads) -> Done:
    return await _send_changes(call, follow_resource_usage(call.fleet))


@handles(wire.WatchApprovals, UNSANDBOXED, waits=True)
async def watch_approvals(call: Call, request: wire.WatchApprovals) -> Done:
    async def states() -> AsyncGenerator[Approvals, None]:
        with call.fleet.registry.subscribe() as changes:
            while True:
                yield Approvals(approve.waiting(call.fleet))
                await changes.take()

    return await _send_changes(call, states())


@handles(wire.WatchTraffic, PERSON, waits=True)
async def watch_traffic(call: Call, request: wire.WatchTraffic) -> Done:
    async def states() -> AsyncGenerator[wire.Traffic, None]:
        with call.fleet.event_log.subscribe() as backlog:
            while True:
                backlog.clear()
                yield wire.Traffic(await send.latest_previews(call.fleet))
                await asyncio.sleep(TRAFFIC_PAUSE)
                while (await backlog.take()).type != "message":
                    pass

    return await _send_changes(call, states())
