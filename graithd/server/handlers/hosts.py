"""Handles the requests that work across hosts: free memory, snapshots and `gr fetch`."""

import asyncio
import os

import psutil

from graithd.server.authority import UNSANDBOXED
from graithd.server.routing import Call, handles
from graithd.sessions.fetch import export_work, fetch
from graithd.state.session_view import view
from graithd.workspaces.git.object_store import make_store
from graithd.workspaces.workspace import remove_tree
from protocol.messages.hosts import Fetch, Fetched, GetMachine, Machine, Snapshot, TakeSnapshot


@handles(GetMachine, UNSANDBOXED)
async def get_machine(call: Call, request: GetMachine) -> Machine:
    return Machine(psutil.virtual_memory().available, request.folder is None or os.path.isdir(request.folder))


@handles(TakeSnapshot, UNSANDBOXED, waits=True)
async def take_snapshot(call: Call, request: TakeSnapshot) -> Snapshot:
    session = call.fleet.find(request.session)
    store, loop = make_store(call.fleet.paths.stores), asyncio.get_running_loop()

    def remove_store() -> None:
        loop.run_in_executor(None, remove_tree, store)

    try:
        commit = await export_work(session, store)
    except BaseException:
        remove_store()
        raise
    call.peer.on_close.append(remove_store)
    return Snapshot(view(session), commit, str(store / "objects"))


@handles(Fetch, UNSANDBOXED)
async def fetch_session(call: Call, request: Fetch) -> Fetched:
    session, changed = await fetch(call.fleet, request, call.caller, call.peer.send)
    await session.git_status.check()
    return Fetched(view(session), changed)
