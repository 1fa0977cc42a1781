from msgspec.structs import replace

from graithd.server.routing import Call, handles
from graithd.sessions.views import view
from protocol.messages import Done
from protocol.messages import schedules as wire
from protocol.messages.sessions import Session


@handles(wire.AddSchedule)
async def add(call: Call, request: wire.AddSchedule) -> wire.Schedule:
    call.warn_of_stale_config()
    timetable = call.scheduling.open().timetable
    await timetable.add(request.plan, request.environment, call.peer.send)
    return timetable.view(request.plan.name)


@handles(wire.RemoveSchedule)
async def remove(call: Call, request: wire.RemoveSchedule) -> wire.Schedule:
    timetable = call.scheduling.open().timetable
    removed = timetable.view(request.name)
    await timetable.remove(request.name)
    return replace(removed, next_run_at=None)


@handles(wire.RunSchedule)
async def run(call: Call, request: wire.RunSchedule) -> Session:
    call.warn_of_stale_config()
    scheduler = call.scheduling.open()
    return view(call.fleet, await scheduler.run_now(request.name, request.environment, call.peer.send))


@handles(wire.ListSchedules)
async def list_schedules(call: Call, request: wire.ListSchedules) -> wire.Schedules:
    timetable = call.scheduling.open().timetable
    return wire.Schedules([timetable.view(name) for name in timetable.names])


@handles(wire.ListRuns)
async def list_runs(call: Call, request: wire.ListRuns) -> wire.Runs:
    return wire.Runs(list(call.scheduling.open().timetable.find(request.name).runs))


@handles(wire.LendEnvironment)
async def lend_environment(call: Call, request: wire.LendEnvironment) -> Done:
    """The connection has kept it, as it does that of any request of the person's."""
    return Done()
