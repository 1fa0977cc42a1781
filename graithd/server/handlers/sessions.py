"""Handles the requests that create, list, stop, restart, rename and delete sessions."""

import asyncio
from collections.abc import Iterable
from pathlib import Path

from graithd.agents.launch import default_agent
from graithd.server.authority import ANYONE, FAMILY, OWN_FAMILY, PERSON, UNSANDBOXED
from graithd.server.routing import Call, handles
from graithd.sessions import create, delete, fork, rename, restart, setup, stop
from graithd.sessions.children import check_may_start_child
from graithd.sessions.repository_moves import follow_repository
from graithd.state.environment import session_git
from graithd.state.git_status import refresh_statuses
from graithd.state.live_session import LiveSession
from graithd.state.session_view import view
from graithd.workspaces.git.repository import discover
from protocol.errors import GraithError
from protocol.messages import Done, Notice
from protocol.messages import sessions as wire
from protocol.messages.sessions import Session, Sessions, SessionsChanged


def _views(sessions: Iterable[LiveSession]) -> Sessions:
    return Sessions([view(session) for session in sessions if session.is_stored])


def _family(call: Call, request: wire.Stop | wire.Delete) -> list[LiveSession]:
    """Return the sessions that the request is about, with children before their parents."""
    session = call.fleet.find(request.session)
    return [*reversed(call.fleet.descendants(session) if request.children else []), session]


@handles(wire.Create, ANYONE)  # `sandbox_rules` limits what a sandboxed session can create, and where.
async def create_session(call: Call, request: wire.Create) -> Session:
    call.warn_of_stale_config()
    call.viewers.colors = request.colors or call.viewers.colors
    request.trusts_work = request.trusts_work and not call.caller
    if call.caller:
        config = call.fleet.settings.config
        agent = request.agent or default_agent(config, request.environment.decoded())[0]
        check_may_start_child(call.fleet, call.caller, agent)
    return view(await create.create(call.fleet, request, call.caller, call.peer.send))


@handles(wire.Fork, FAMILY)
async def fork_session(call: Call, request: wire.Fork) -> Session:
    call.warn_of_stale_config()
    call.viewers.colors = request.colors or call.viewers.colors
    return view(await fork.fork(call.fleet, request, call.caller, call.peer.send))


@handles(wire.CancelCreate, ANYONE)  # A caller can cancel only the creates that it began.
async def cancel_create(call: Call, request: wire.CancelCreate) -> Sessions:
    wanted = request.name, call.caller
    await call.fleet.creations.cancel(lambda each: (each.name, each.caller) == wanted, "it was cancelled")
    kept = [each for each in call.fleet.undeleted() if (each.name, each.record.parent_id) == wanted]
    for session in kept:
        if run := session.setup_run:
            run.followers.clear()  # From here on, its output goes to the session's own terminal.
    return _views(kept)


@handles(wire.RunSetup, FAMILY, waits=True)
async def run_setup(call: Call, request: wire.RunSetup) -> Session:
    session = call.fleet.find(request.session)
    await setup.run_again(session, request.environment, call.peer.send)
    return view(session)


@handles(wire.ListSessions, ANYONE, through_pipes=True)
async def list_sessions(call: Call, request: wire.ListSessions) -> Sessions:
    fleet = call.fleet
    if request.deleted:
        return _views(fleet.sessions[record.id] for record in fleet.registry.deleted())
    if request.fresh:
        await refresh_statuses([session.git_status for session in fleet.undeleted()])
    return _views(fleet.undeleted())


@handles(wire.GetSession, ANYONE, through_pipes=True)
async def get_session(call: Call, request: wire.GetSession) -> Session:
    registry = call.fleet.registry
    if request.session is not None:
        record = registry.find(request.session)
    else:
        here = [
            r
            for r in registry.undeleted()
            if request.cwd and Path(request.cwd).is_relative_to(r.workspace.path)
        ]
        here.sort(key=lambda r: (-len(r.workspace.path), r.id != call.caller, not r.workspace.is_managed))
        if not (here or call.caller):
            raise GraithError("no_session", "this folder is in no session's worktree", "name a session")
        record = here[0] if here else registry.records[str(call.caller)]
    session = call.fleet.sessions[record.id]
    await refresh_statuses([session.git_status])
    return view(session)


@handles(wire.Watch, ANYONE, waits=True, through_pipes=True)
async def watch(call: Call, request: wire.Watch) -> Done:
    fleet = call.fleet
    with fleet.registry.subscribe() as changes:
        call.peer.send(SessionsChanged(_views(fleet.undeleted()).sessions))
        await refresh_statuses([session.git_status for session in fleet.undeleted()])
        while True:
            await call.peer.drain()
            changed = await changes.take()
            live = _views(session for session in fleet.undeleted() if session.id in changed).sessions
            call.peer.send(SessionsChanged(live, sorted(changed - {session.id for session in live})))


@handles(wire.Stop, FAMILY)
async def stop_sessions(call: Call, request: wire.Stop) -> Sessions:
    family = _family(call, request)
    await asyncio.gather(*(stop.stop(session) for session in family))
    return _views(family)


@handles(wire.Restart, FAMILY)
async def restart_session(call: Call, request: wire.Restart) -> Session:
    call.warn_of_stale_config()
    session = call.fleet.find(request.session)
    await restart.restart(session, request.environment, request.only_if_stopped, call.peer.send, call.caller)
    return view(session)


@handles(wire.RestartInterrupted, PERSON)
async def restart_interrupted(call: Call, request: wire.RestartInterrupted) -> Sessions:
    sessions = [session for session in call.fleet.undeleted() if session.record.interrupted]
    failures = []
    for session in sessions:
        try:
            await restart.restart(session, request.environment, only_if_stopped=True, notify=call.peer.send)
        except GraithError as error:
            failures.append(f"{session.name} ({error})")
    if failures:
        others = (
            f"the other {len(sessions) - len(failures)} restarted" if len(failures) < len(sessions) else ""
        )
        raise GraithError("not_restarted", f"could not restart {', '.join(failures)}", others)
    return _views(sessions)


@handles(wire.Delete, FAMILY)
async def delete_sessions(call: Call, request: wire.Delete) -> Sessions:
    family = _family(call, request)
    delete.check_unshared(call.fleet, [session.record for session in family])
    for session in family:
        await delete.delete(call.fleet, session, call.peer.send)
    return _views(family)


@handles(wire.Restore, UNSANDBOXED)
async def restore_session(call: Call, request: wire.Restore) -> Session:
    session = call.fleet.find_deleted(request.session)
    for warning in await delete.restore(session, request.name, call.peer.send):
        call.peer.send(Notice(warning))
    return view(session)


@handles(wire.Purge, PERSON)
async def purge_sessions(call: Call, request: wire.Purge) -> Sessions:
    registry = call.fleet.registry
    sessions = list(dict.fromkeys(map(call.fleet.find_deleted, request.sessions)))
    for name in request.sessions:
        if sum(record.name == name for record in registry.deleted()) > 1:
            hint = "give an id from `gr list --deleted`"
            raise GraithError("ambiguous", f"several deleted sessions are named {name!r}", hint)
    purged = _views(sessions)
    refusals = []
    for session in sessions:
        try:
            await delete.purge(call.fleet, session, call.peer.send)
        except GraithError as error:  # Purging the others may free the disk space that this one needs.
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
    for session in filter(None, map(fleet.sessions.get, request.ids)):
        if repo:
            # If a new clone has taken the old one's place, the schedules stay with that path.
            if (old := session.record.workspace.repo) and not old.exists:
                await call.scheduling.follow_repository(old.path, repo.path)
            await follow_repository(session, repo)
        await session.git_status.follow_move()
    return Done()


@handles(wire.Rename, FAMILY)
async def rename_session(call: Call, request: wire.Rename) -> Session:
    session = call.fleet.find(request.session)
    await rename.rename(session, request.name)
    return view(session)


@handles(wire.SetSummary, OWN_FAMILY, through_pipes=True)
async def set_summary(call: Call, request: wire.SetSummary) -> Session:
    session = call.fleet.find(request.session)
    await rename.set_summary(session, request.text, request.ttl)
    return view(session)
