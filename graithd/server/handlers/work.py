"""Handles the requests about a session's work: trust, conflicts, diffs, checks, merges and syncs."""

import os
from pathlib import Path

from graithd.flows import review
from graithd.flows.merge.conflicts import CommonFiles
from graithd.flows.merge.dry_run import check_session
from graithd.flows.merge.sync import sync
from graithd.server.authority import ANYONE, FAMILY, PERSON, UNSANDBOXED
from graithd.server.routing import Call, handles
from graithd.state.environment import session_git
from graithd.workspaces import repo_config
from graithd.workspaces.git.repository import discover
from graithd.workspaces.workspace import Repository
from protocol.messages import Done, Notice
from protocol.messages import work as wire
from protocol.messages.sessions import Sessions

CHUNK = 1 << 20


@handles(wire.Trust, PERSON)
async def trust(call: Call, request: wire.Trust) -> wire.Trusted:
    return repo_config.trust(call.fleet.paths, await _repository_at(call, request.folder), request.trusted)


@handles(wire.ProposeProject, UNSANDBOXED)
async def propose_project(call: Call, request: wire.ProposeProject) -> wire.Proposal:
    from graithd.flows.init.proposal import propose

    git = session_git("init", request.environment.decoded())
    return await propose(git, await _repository_at(call, request.folder))


async def _repository_at(call: Call, path: str) -> Repository:
    folder = Path(os.path.realpath(path))
    # Git must not run unconfined in a sandbox's clone, so a session's folder stands for its repository.
    workspaces = (
        record.workspace for record in call.fleet.registry.undeleted() if record.workspace.is_managed
    )
    repo = next((each.repo for each in workspaces if folder.is_relative_to(each.path)), None)
    return repo or await discover(session_git("trust"), str(folder))


@handles(wire.FindConflicts, ANYONE)  # A sandboxed session gets only its own conflicts.
async def find_conflicts(call: Call, request: wire.FindConflicts) -> wire.Conflicts:
    registry = call.fleet.registry
    sandboxed_id = call.caller if call.caller and registry.records[call.caller].sandbox else None
    telling = request.tell_agents or call.fleet.settings.config.conflicts.tell_agents
    picture, problems = await call.radar.scan(set(registry.records), telling)
    for problem in [] if sandboxed_id else problems:
        call.peer.send(Notice(problem))

    def named(contacts: list[CommonFiles]) -> list[wire.FileOverlap]:
        own = (each for each in contacts if not sandboxed_id or sandboxed_id in each.sessions)
        return [wire.FileOverlap([*map(registry.name_of, each.sessions)], each.files) for each in own]

    return wire.Conflicts(named(picture.conflicts), named(picture.overlaps))


@handles(wire.ReadDiff, FAMILY, waits=True)
async def read_diff(call: Call, request: wire.ReadDiff) -> Done:
    changes, patch = await review.read_diff(call.fleet.find(request.session), request.patch, request.binary)
    call.peer.send(changes)
    for start in range(0, len(patch), CHUNK):
        await call.peer.drain()
        call.peer.send(wire.PatchChunk(patch[start : start + CHUNK]))
    return Done()


@handles(wire.Merge, UNSANDBOXED)
async def merge(call: Call, request: wire.Merge) -> wire.Merged:
    entries = await call.queue.add(request, call.peer.send)
    if request.background:
        return wire.Merged(
            [wire.MergeResult(each.result.session, "queued", entry=each.id) for each in entries]
        )
    call.peer.waiting = True
    return wire.Merged(await call.queue.follow([entry.id for entry in entries], call.peer.send))


@handles(wire.FollowMerges, UNSANDBOXED, waits=True)
async def follow_merges(call: Call, request: wire.FollowMerges) -> wire.Merged:
    return wire.Merged(await call.queue.follow(request.entries, call.peer.send))


@handles(wire.ListQueue, UNSANDBOXED)
async def list_queue(call: Call, request: wire.ListQueue) -> wire.Queue:
    entries = [call.queue.view(entry) for entry in call.queue.entries()]
    return wire.Queue(
        [each for each in entries if each.state != "done"], [each for each in entries if each.state == "done"]
    )


@handles(wire.CancelMerges, UNSANDBOXED)
async def cancel_merges(call: Call, request: wire.CancelMerges) -> wire.Merged:
    entries = [call.queue.find(call.fleet.registry.find(name)) for name in request.sessions]
    entries += [entry for entry in call.queue.entries() if entry.id in request.entries]
    await call.queue.cancel(entries)
    return wire.Merged([entry.result for entry in entries])


@handles(wire.CheckSession, FAMILY, waits=True)
async def check(call: Call, request: wire.CheckSession) -> wire.Checked:
    session = call.fleet.find(request.session)
    return await check_session(session, call.trials, request.environment, call.peer.send)


@handles(wire.Sync, UNSANDBOXED, waits=True)
async def sync_session(call: Call, request: wire.Sync) -> wire.Synced:
    return await sync(call.fleet, request, call.peer.send)


@handles(wire.GetHead, UNSANDBOXED, waits=True)
async def get_head(call: Call, request: wire.GetHead) -> wire.Head:
    return await review.head_of(call.fleet.find(request.session), call.peer.send)


@handles(wire.Prune, UNSANDBOXED)
async def prune(call: Call, request: wire.Prune) -> Sessions:
    return Sessions(await review.prune(call.fleet, request, call.peer.send))


@handles(wire.Compare, UNSANDBOXED, waits=True)
async def compare(call: Call, request: wire.Compare) -> wire.Comparison:
    return wire.Comparison(await review.compare(call.fleet, call.trials, request, call.peer.send))
