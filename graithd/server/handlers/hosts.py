import os

import psutil

from graithd.server.routing import Call, handles
from graithd.sessions.fetch import fetch
from graithd.sessions.views import view
from graithd.sessions.work import Work
from protocol.messages.hosts import Fetch, Fetched, GetMachine, Machine, Snapshot, TakeSnapshot


@handles(GetMachine)
async def get_machine(call: Call, request: GetMachine) -> Machine:
    return Machine(psutil.virtual_memory().available, request.folder is None or os.path.isdir(request.folder))


@handles(TakeSnapshot)
async def take_snapshot(call: Call, request: TakeSnapshot) -> Snapshot:
    work = Work.of(call.fleet, call.fleet.registry.find(request.session))
    head, _ = await work.look()
    return Snapshot(view(call.fleet, work.record.id), await work.latest(head, is_dirty=True))


@handles(Fetch)
async def fetch_session(call: Call, request: Fetch) -> Fetched:
    session_id, changed = await fetch(call.fleet, request, call.caller, call.peer.send)
    await call.fleet.trees.check(session_id)
    return Fetched(view(call.fleet, session_id), changed)
