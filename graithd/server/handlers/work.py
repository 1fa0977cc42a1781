import os
from pathlib import Path

from graithd.flows import reviewing
from graithd.flows.merging import Queue
from graithd.flows.radar import Contact
from graithd.server.routing import Call, handles
from graithd.sessions import project
from graithd.sessions.environment import session_git
from graithd.sessions.work import Work
from graithd.workspaces.repository import discover
from protocol.messages import Done, Notice
from protocol.messages import work as wire
from protocol.messages.sessions import Sessions

CHUNK = 1 << 20


@handles(wire.Trust)
async def trust(call: Call, request: wire.Trust) -> wire.Trusted:
    folder = Path(os.path.realpath(request.folder))
    # Git is not to be run in a sandbox's clone, which stands for the user's repository.
    workspaces = (record.workspace for record in call.fleet.registry.live() if record.workspace.ours)
    repo = next((each.repo for each in workspaces if folder.is_relative_to(each.path)), None)
    return project.trust(
        call.fleet.paths, repo or await discover(session_git("trust"), str(folder)), request.trusted
    )


@handles(wire.FindConflicts)
async def find_conflicts(call: Call, request: wire.FindConflicts) -> wire.Conflicts:
    registry = call.fleet.registry
    confined = call.caller if call.caller and registry.records[call.caller].sandbox else None
    telling = request.tell_agents or call.fleet.settings.config.conflicts.tell_agents
    picture, problems = await call.radar.sweep(set(registry.records), telling)
    for problem in [] if confined else problems:
        call.peer.send(Notice(problem))

    def named(contacts: list[Contact]) -> list[wire.Collision]:
        own = (each for each in contacts if not confined or confined in each.sessions)
        return [wire.Collision([*map(registry.name_of, each.sessions)], each.files) for each in own]

    return wire.Conflicts(named(picture.conflicts), named(picture.overlaps))


@handles(wire.ReadDiff)
async def read_diff(call: Call, request: wire.ReadDiff) -> Done:
    work = Work.of(call.fleet, call.fleet.registry.find(request.session))
    changes, old, new = await reviewing.changes_of(work)
    call.peer.send(changes)
    patch = await work.combiner.patch(old, new) if request.patch else b""
    for start in range(0, len(patch), CHUNK):
        await call.peer.drain()
        call.peer.send(wire.PatchChunk(patch[start : start + CHUNK]))
    return Done()


@handles(wire.Merge)
async def merge(call: Call, request: wire.Merge) -> wire.Merged:
    return wire.Merged(await Queue(call.fleet, request, call.peer.send, lambda: call.peer.closed).run())


@handles(wire.GetHead)
async def get_head(call: Call, request: wire.GetHead) -> wire.Head:
    return await reviewing.head_of(call.fleet, call.fleet.registry.find(request.session))


@handles(wire.Prune)
async def prune(call: Call, request: wire.Prune) -> Sessions:
    return Sessions(await reviewing.prune(call.fleet, request, call.peer.send))


@handles(wire.Compare)
async def compare(call: Call, request: wire.Compare) -> wire.Comparison:
    return wire.Comparison(
        await reviewing.compare(call.fleet, request, call.peer.send, lambda: call.peer.closed)
    )
