import asyncio
from pathlib import Path

from graithd.server.authority import ANYONE, FAMILY, OWN_FAMILY, PERSON, UNSANDBOXED
from graithd.server.routing import Call, handles
from graithd.sessions import create, delete, fork, rename, restart, setup, stop
from graithd.sessions.repository_moves import follow_repository
from graithd.state.environment import session_git
from graithd.state.records import Record
from graithd.state.session_view import view
from graithd.workspaces.repository import discover
from protocol.errors import GraithError
from protocol.messages import Done, Notice
from protocol.messages import sessions as wire
from protocol.messages.sessions import Session, Sessions, SessionsChanged


def _views(call: Call, records: list[Record]) -> Sessions:
    present = call.fleet.registry.records
    return Sessions([view(call.fleet, record.id) for record in records if record.id in present])


def _family(call: Call, request: wire.Stop | wire.Delete) -> list[Record]:
    """Children first."""
    record = call.fleet.registry.find(request.session)
    return [*reversed(call.fleet.registry.descendants(record.id) if request.children else []), record]


@handles(wire.Create, ANYONE)  # `sandbox_rules` limits what a sandboxed session can create, and where.
async def create_session(call: Call, request: wire.Create) -> Session:
    call.warn_of_stale_config()
    call.fleet.colors = request.colors or call.fleet.colors
    return view(call.fleet, await create.create(call.fleet, request, call.caller, call.peer.send))


@handles(wire.Fork, FAMILY)
async def fork_session(call: Call, request: wire.Fork) -> Session:
    call.warn_of_stale_config()
    call.fleet.colors = request.colors or call.fleet.colors
    return view(call.fleet, await fork.fork(call.fleet, request, call.caller, call.peer.send))


@handles(wire.CancelCreate, ANYONE)  # It reaches only what the caller itself began.
async def cancel_create(call: Call, request: wire.CancelCreate) -> Sessions:
    wanted = request.name, call.caller
    await call.fleet.creations.cancel(lambda each: (each.name, each.caller) == wanted, "it was cancelled")
    kept = [each for each in call.fleet.registry.live() if (each.name, each.parent_id) == wanted]
    for record in kept:
        if run := call.fleet.setups.get(record.id):
            run.followers.clear()  # From here on, its output goes to the session's own terminal.
    return _views(call, kept)


@handles(wire.RunSetup, FAMILY, waits=True)
async def run_setup(call: Call, request: wire.RunSetup) -> Session:
    record = call.fleet.registry.find(request.session)
    await setup.run_again(call.fleet, record, request.environment, call.peer.send)
    return view(call.fleet, record.id)


@handles(wire.ListSessions, ANYONE, through_pipes=True)
async def list_sessions(call: Call, request: wire.ListSessions) -> Sessions:
    registry = call.fleet.registry
    if request.deleted:
        return _views(call, registry.deleted())
    if request.fresh:
        await call.fleet.trees.freshen([record.id for record in registry.live()])
    return _views(call, registry.live())


@handles(wire.GetSession, ANYONE, through_pipes=True)
async def get_session(call: Call, request: wire.GetSession) -> Session:
    registry = call.fleet.registry
    if request.session is not None:
        record = registry.find(request.session)
    else:
        here = [
            r for r in registry.live() if request.cwd and Path(request.cwd).is_relative_to(r.workspace.path)
        ]
        here.sort(key=lambda r: (-len(r.workspace.path), r.id != call.caller, not r.workspace.ours))
        if not (here or call.caller):
            raise GraithError("no_session", "this folder is in no session's worktree", "name a session")
        record = here[0] if here else registry.records[str(call.caller)]
    await call.fleet.trees.freshen([record.id])
    return view(call.fleet, record.id)


@handles(wire.Watch, ANYONE, waits=True, through_pipes=True)
async def watch(call: Call, request: wire.Watch) -> Done:
    registry = call.fleet.registry
    with registry.subscribe() as changes:
        call.peer.send(SessionsChanged(_views(call, registry.live()).sessions))
        await call.fleet.trees.freshen([record.id for record in registry.live()])
        while True:
            await call.peer.drain()
            changed = await changes.take()
            live = _views(call, [record for record in registry.live() if record.id in changed]).sessions
            call.peer.send(SessionsChanged(live, sorted(changed - {session.id for session in live})))


@handles(wire.Stop, FAMILY)
async def stop_sessions(call: Call, request: wire.Stop) -> Sessions:
    family = _family(call, request)
    await asyncio.gather(*(stop.stop(call.fleet, record) for record in family))
    return _views(call, family)


@handles(wire.Restart, FAMILY)
async def restart_session(call: Call, request: wire.Restart) -> Session:
    call.warn_of_stale_config()
    record = call.fleet.registry.find(request.session)
    await restart.restart(
        call.fleet, record, request.environment, request.only_if_stopped, call.peer.send, call.caller
    )
    return view(call.fleet, record.id)


@handles(wire.RestartInterrupted, PERSON)
async def restart_interrupted(call: Call, request: wire.RestartInterrupted) -> Sessions:
    records = [record for record in call.fleet.registry.live() if record.interrupted]
    failures = []
    for record in records:
        try:
            await restart.restart(
                call.fleet, record, request.environment, only_if_stopped=True, notify=call.peer.send
            )
        except GraithError as error:
            failures.append(f"{record.name} ({error})")
    if failures:
        others = f"the other {len(records) - len(failures)} restarted" if len(failures) < len(records) else ""
        raise GraithError("not_restarted", f"could not restart {', '.join(failures)}", others)
    return _views(call, records)


@handles(wire.Delete, FAMILY)
async def delete_sessions(call: Call, request: wire.Delete) -> Sessions:
    family = _family(call, request)
    delete.check_unshared(call.fleet, family)
    for record in family:
        await delete.delete(call.fleet, record, call.peer.send)
    return _views(call, family)


@handles(wire.Restore, UNSANDBOXED)
async def restore_session(call: Call, request: wire.Restore) -> Session:
    record = call.fleet.registry.find_deleted(request.session)
    for warning in await delete.restore(call.fleet, record, request.name, call.peer.send):
        call.peer.send(Notice(warning))
    return view(call.fleet, record.id)


@handles(wire.Purge, PERSON)
async def purge_sessions(call: Call, request: wire.Purge) -> Sessions:
    registry = call.fleet.registry
    records = list({record.id: record for record in map(registry.find_deleted, request.sessions)}.values())
    for name in request.sessions:
        if sum(record.name == name for record in registry.deleted()) > 1:
            hint = "give an id from `gr list --deleted`"
            raise GraithError("ambiguous", f"several deleted sessions are named {name!r}", hint)
    purged = _views(call, records)
    refusals = []
    for record in records:
        try:
            await delete.purge(call.fleet, record, call.peer.send)
        except GraithError as error:  # The others may make the room that this one needs.
            refusals.append(error)
    for refusal in refusals[:-1]:
        call.peer.send(Notice(str(refusal)))
    if refusals:
        raise refusals[-1]
    return purged


@handles(wire.FollowMoves, PERSON)
async def follow_moves(call: Call, request: wire.FollowMoves) -> Done:
    fleet = call.fleet
    repo = await discover(session_git("moves"), request.repo) if request.repo else None
    for record in filter(None, map(fleet.registry.records.get, request.ids)):
        if repo:
            # If a new clone has taken the old one's place, the schedules stay with that path.
            if (old := record.workspace.repo) and not old.exists:
                await call.scheduling.follow_repository(old.path, repo.path)
            await follow_repository(fleet, record, repo)
        await fleet.trees.follow_move(fleet.registry.records.get(record.id, record))
    return Done()


@handles(wire.Rename, FAMILY)
async def rename_session(call: Call, request: wire.Rename) -> Session:
    record = call.fleet.registry.find(request.session)
    await rename.rename(call.fleet, record, request.name)
    return view(call.fleet, record.id)


@handles(wire.SetSummary, OWN_FAMILY, through_pipes=True)
async def set_summary(call: Call, request: wire.SetSummary) -> Session:
    record = call.fleet.registry.find(request.session)
    await rename.set_summary(call.fleet, record, request.text, request.ttl)
    return view(call.fleet, record.id)
