"""Handles the requests of a built-in agent in a sandbox, for what is kept outside it."""

import asyncio

from graithd.server.authority import SANDBOXED
from graithd.server.routing import Call, handles
from graithd.sessions import builtin_outside
from graithd.sessions.builtin_outside import data_of
from graithd.state.live_session import LiveSession
from protocol.messages import Done
from protocol.messages import builtin as wire


@handles(wire.ReadAgentFiles, SANDBOXED)
async def read_agent_files(call: Call, request: wire.ReadAgentFiles) -> wire.AgentFiles:
    data = data_of(session := _caller(call))
    is_withheld = request.kind == "providers.json" and builtin_outside.parent_without_keys(session)
    return wire.AgentFiles([] if is_withheld else await asyncio.to_thread(data.read, request.kind))


@handles(wire.ChangeSharedFile, SANDBOXED)
async def change_shared_file(call: Call, request: wire.ChangeSharedFile) -> Done:
    await asyncio.to_thread(data_of(_caller(call)).change, request.name, request.expected, request.text)
    return Done()


@handles(wire.AddToHistory, SANDBOXED)
async def add_to_history(call: Call, request: wire.AddToHistory) -> Done:
    data_of(_caller(call)).add_to_history(request.prompt)
    return Done()


@handles(wire.SyncDailyCharges, SANDBOXED)
async def sync_daily_charges(call: Call, request: wire.SyncDailyCharges) -> wire.DailyCharges:
    return data_of(_caller(call)).sync_charges(request.day, request.charges, request.offset)


@handles(wire.OpenAgentDialog, SANDBOXED, waits=True)
async def open_agent_dialog(call: Call, request: wire.OpenAgentDialog) -> wire.OutsideResult:
    return await builtin_outside.open_dialog(_caller(call), request)


# This always finishes, since a refresh that is cut off would spend the person's refresh token for nothing.
@handles(wire.GetMcpToken, SANDBOXED)
async def get_mcp_token(call: Call, request: wire.GetMcpToken) -> wire.OutsideResult:
    return await builtin_outside.get_mcp_token(_caller(call), request)


def _caller(call: Call) -> LiveSession:
    assert call.caller
    return call.fleet.sessions[call.caller]
