"""Handles the requests of `gr schedule`.

Only the person can add a schedule or start a run, since a run has their environment and no parent, and
outlives the caller.
"""

from graithd.server.authority import PERSON, UNSANDBOXED
from graithd.server.routing import Call, handles
from graithd.state.session_view import view
from graithd.structs import replace
from protocol.messages import Done, Notice
from protocol.messages import schedules as wire
from protocol.messages.sessions import Session


@handles(wire.AddSchedule, PERSON)
async def add(call: Call, request: wire.AddSchedule) -> wire.Schedule:
    call.warn_of_stale_config()
    store = call.scheduling.open().store
    await store.add(request.plan, request.environment, call.peer.send)
    return store.view(request.plan.name)


@handles(wire.RemoveSchedule, PERSON)
async def remove(call: Call, request: wire.RemoveSchedule) -> wire.Schedule:
    store = call.scheduling.open().store
    removed = store.view(request.name)
    await store.remove(request.name)
    return replace(removed, next_run_at=None)


@handles(wire.RunSchedule, PERSON)
async def run(call: Call, request: wire.RunSchedule) -> Session:
    call.warn_of_stale_config()
    scheduler = call.scheduling.open()
    return view(await scheduler.run_now(request.name, request.environment, call.peer.send))


@handles(wire.ResumeSchedule, PERSON)
async def resume(call: Call, request: wire.ResumeSchedule) -> wire.Schedule:
    store = call.scheduling.open().store
    async with store.write_lock:
        await store.adopt_environment(request.name, request.environment, call.peer.send)
    return store.view(request.name)


@handles(wire.ListSchedules, UNSANDBOXED)
async def list_schedules(call: Call, request: wire.ListSchedules) -> wire.Schedules:
    store = call.scheduling.open().store
    return wire.Schedules([store.view(name) for name in store.names])


@handles(wire.ListRuns, UNSANDBOXED)
async def list_runs(call: Call, request: wire.ListRuns) -> wire.Runs:
    return wire.Runs(await call.scheduling.open().store.history(request.name, request.session))


@handles(wire.LendEnvironment, PERSON)
async def lend_environment(call: Call, request: wire.LendEnvironment) -> Done:
    """Tell the client which schedules still wait for the environment variables that they need.

    `ClientConnection` has already kept this request's environment for them, as it does for every request of
    the person's.
    """
    for name in call.scheduling.waiting:
        reason = call.scheduling.open().store.waiting_reason(name)
        call.peer.send(Notice(f"the schedule {name} is waiting: {reason}"))
    if not call.scheduling.waiting:
        call.peer.send(Notice("Schedules go on: this command had their variables.", "info"))
    return Done()
