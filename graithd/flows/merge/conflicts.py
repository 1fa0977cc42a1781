"""Finds the sessions whose work would conflict, with each other or with their base.

It looks only at sessions that have done something, and merges only pairs that share a changed path. Its
objects go into stores of its own, so that it leaves nothing in the user's repository.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import NamedTuple

from graithd.flows.messages import send
from graithd.sessions.commits import Work
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.workspaces.git.object_store import make_store, temporary_store
from graithd.workspaces.git.repository import BaseBranch
from graithd.workspaces.workspace import Repository, remove_tree
from protocol.errors import GraithError
from protocol.text import listed

log = logging.getLogger(__name__)

PAUSE = 0.3
REST_FACTOR = 2
MAX_SNAPSHOT_BYTES = (
    16 << 20
)  # Of one session's uncommitted files. The rest are compared only by their hashes.


class Contact(NamedTuple):
    sessions: tuple[str, ...]  # Their ids. One alone is against its base.
    files: list[str]


class Picture(NamedTuple):
    conflicts: list[Contact]
    overlaps: list[Contact]


@dataclass
class _Echo:
    """What is known of one session."""

    work: Work  # Its store, if it has one, holds only the latest snapshot.
    head: str
    fingerprint: list[object]  # By which a change is noticed.
    commit: str
    merged: tuple[str, str] | None = None
    base: BaseBranch | None = None  # That the rest were worked out against.
    paths: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)  # Above those, where another's file would be in the way.
    conflicts: list[str] = field(default_factory=list)
    is_merged: bool = False


class _Scope:
    """The sessions of one repository."""

    def __init__(self, fleet: Fleet, repo: Repository) -> None:
        self.picture = Picture([], [])
        self.echoes: dict[str, _Echo] = {}
        self._fleet = fleet
        self._repo = repo
        self._pairs: dict[Hashable, list[str]] = {}  # By all that their conflicts depend on.

    def is_current(self, session: LiveSession) -> bool:
        """By the git status that has just been read, which for a clean tree says all."""
        echo, status = self.echoes.get(session.id), session.git_status.latest
        return bool(echo and status.dirty is False and (echo.head, echo.fingerprint) == (status.commit, []))

    def base_of(self, session_id: str) -> str:
        return base.branch if (base := self.echoes[session_id].base) else ""

    async def sweep(self, sessions: list[LiveSession], stirred: set[str]) -> list[str]:
        """Returns why some sessions could not be seen."""
        bases, problems = dict[object, BaseBranch](), []
        for session_id in self.echoes.keys() - {session.id for session in sessions}:
            await self._forget(session_id)
        async with temporary_store(self._fleet.paths.stores) as merges:
            for session in sessions:
                record = session.record
                try:
                    if record.id in stirred or record.id not in self.echoes:
                        await self._look_at(session)
                    echo = self.echoes[record.id]
                    if echo.merged != record.merged:
                        echo.merged, echo.base = record.merged, None
                    key = record.workspace.base_branch, record.workspace.base_commit
                    bases[key] = bases.get(key) or await echo.work.base()
                    if echo.base != bases[key]:
                        await self._against_base(echo, bases[key], merges)
                except (GraithError, OSError) as error:
                    await self._forget(record.id)
                    problems.append(f"{record.name} could not be compared ({error})")
            self.picture = await self._draw(
                [each.id for each in sessions if each.id in self.echoes], merges, problems
            )
        return problems

    async def drop(self, session_ids: set[str]) -> None:
        """Forget some sessions, and their conflicts, without looking at the others again."""
        for session_id in session_ids:
            await self._forget(session_id)
        self.picture = Picture(
            *([each for each in side if session_ids.isdisjoint(each.sessions)] for side in self.picture)
        )

    async def _forget(self, session_id: str) -> None:
        if (echo := self.echoes.pop(session_id, None)) and echo.work.store:
            await asyncio.to_thread(remove_tree, echo.work.store)

    async def _look_at(self, session: LiveSession) -> None:
        record = session.record
        work, known = Work.of(session), self.echoes.get(record.id)
        head, changes = await work.look()
        if known and (known.head, known.fingerprint) == (head, changes.fingerprint):
            return
        await self._forget(record.id)
        is_elsewhere = work.checkout.needs_export(head)
        if changes.paths or is_elsewhere:
            work = replace(work, store=make_store(self._fleet.paths.stores))
        echo = self.echoes[record.id] = _Echo(work, head, changes.fingerprint, head)
        if changes.paths:
            echo.commit = await work.commit_files(changes, max_bytes=MAX_SNAPSHOT_BYTES)
        elif is_elsewhere:
            await work.bring(head)

    def _seeing(self, merges: Path, echo: _Echo, *others: _Echo) -> Work:
        """A session's work, with a combiner that reads these sessions' stores and writes to `merges`."""
        stores = tuple(each.work.store for each in (echo, *others) if each.work.store)
        return replace(echo.work, store=merges, other_stores=stores)

    async def _against_base(self, echo: _Echo, base: BaseBranch, merges: Path) -> None:
        echo.paths, echo.folders, echo.conflicts, echo.is_merged = set(), set(), [], False
        if echo.commit != echo.work.record.workspace.base_commit:
            work = self._seeing(merges, echo)
            ground = await work.ground(base.commit, echo.commit)
            tree, echo.conflicts = await work.combiner.try_merge(ground, echo.commit)
            echo.paths = {*await work.combiner.changed_paths(base.commit, tree), *echo.conflicts}
            echo.folders = {str(folder) for path in echo.paths for folder in PurePath(path).parents}
            echo.is_merged = not (echo.paths or echo.fingerprint) and await work.is_merged(
                base.commit, echo.head
            )
        echo.base = base

    async def _between(self, a: _Echo, b: _Echo, merges: Path, bases_after: dict[str, str]) -> list[str]:
        """The files in which `b` would conflict once `a` is merged. `bases_after` is a cache, by session.

        Their own commits do not tell that, if the base has taken some of them by a squash or a rebase.
        """
        first, second = self._seeing(merges, a), self._seeing(merges, b, a)
        if not a.base or a.base != b.base or a.conflicts or b.conflicts:
            return (await second.combiner.try_merge(a.commit, b.commit)).conflicts
        if first.record.id not in bases_after:
            tree, _ = await first.combiner.try_merge(await first.ground(a.base.commit, a.commit), a.commit)
            bases_after[first.record.id] = await first.combiner.temporary_commit(
                tree, a.base.commit, a.commit
            )
        ground = await second.ground(bases_after[first.record.id], b.commit)
        return (await second.combiner.try_merge(ground, b.commit)).conflicts

    async def _draw(self, order: list[str], merges: Path, problems: list[str]) -> Picture:
        echoes = [self.echoes[key] for key in order]
        conflicts = [Contact((each.work.record.id,), each.conflicts) for each in echoes if each.conflicts]
        overlaps, pairs, bases_after = [], dict[Hashable, list[str]](), dict[str, str]()
        sharing = shared_paths([(each.paths, each.folders) for each in echoes])
        for (one, other), shared in sorted(sharing.items()):
            a, b, ids = echoes[one], echoes[other], (order[one], order[other])
            if a.work.record.group and a.work.record.group == b.work.record.group:
                continue
            key = a.commit, b.commit, a.merged, b.merged, frozenset(shared), bool(a.conflicts or b.conflicts)
            if key not in self._pairs:
                try:
                    self._pairs[key] = await self._between(a, b, merges, bases_after)
                except GraithError as error:
                    problems.append(
                        f"{a.work.record.name} could not be compared with {b.work.record.name} ({error})"
                    )
                    continue
            pairs[key] = self._pairs[key]
            # One may have more of the base than the other, whose quarrel with that is not the pair's.
            files = [name for name in pairs[key] if name in shared or name not in a.conflicts + b.conflicts]
            if files:
                conflicts.append(Contact(ids, files))
            if clean := sorted(shared - set(files)):
                overlaps.append(Contact(ids, clean))
        self._pairs = pairs
        return Picture(conflicts, overlaps)


def shared_paths(sessions: list[tuple[set[str], set[str]]]) -> dict[tuple[int, int], set[str]]:
    """For each pair of sessions that meet, by their places in the list, the paths where they do.

    A session is its changed paths and the folders above those. Pairs that share nothing cost nothing.
    """
    changers: defaultdict[str, list[int]] = defaultdict(list)
    for number, (paths, _) in enumerate(sessions):
        for path in paths:
            changers[path].append(number)
    shared: defaultdict[tuple[int, int], set[str]] = defaultdict(set)
    for number, (paths, folders) in enumerate(sessions):
        for path in paths | folders:
            for other in changers.get(path, ()):
                if other != number:
                    shared[min(number, other), max(number, other)].add(path)
    return shared


class Radar:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._scopes: dict[Repository, _Scope] = {}
        self._sweeping = asyncio.Lock()

    async def run(self) -> None:
        while True:
            stirred = await self._fleet.git_checks_done.take()
            settings, began = self._fleet.settings.config.conflicts, time.monotonic()
            if settings.watch:
                try:
                    await self.sweep(stirred, settings.tell_agents, afresh=False)
                except OSError as error:
                    log.warning("cannot look for conflicts", extra={"error": error})
            elif purged := stirred - self._fleet.sessions.keys():
                await self._drop(purged)
            await asyncio.sleep(PAUSE + REST_FACTOR * (time.monotonic() - began))

    async def _drop(self, purged: set[str]) -> None:
        """Forget purged sessions. With `conflicts.watch` on, the sweep that follows a delete does this."""
        async with self._sweeping:
            for scope in self._scopes.values():
                await scope.drop(purged)
            for session in self._fleet.sessions.values():
                if not purged.isdisjoint(session.conflicts):
                    session.conflicts = [other for other in session.conflicts if other not in purged]
                    memory = session.monitor.activity
                    for keys in memory.known_conflicts, memory.told_conflicts:
                        keys[:] = [key for key in keys if key.partition(":")[0] not in purged]
                    session.monitor.save()
                    session.changed()

    async def sweep(
        self, stirred: set[str], tell_agents: bool, afresh: bool = True
    ) -> tuple[Picture, list[str]]:
        """All that it knows afterwards, and why some sessions could not be seen."""
        async with self._sweeping:
            members: defaultdict[Repository, list[LiveSession]] = defaultdict(list)
            for session in self._fleet.undeleted():
                workspace = session.record.workspace
                if workspace.repo and workspace.kind == "worktree" and session.record.status != "creating":
                    members[workspace.repo].append(session)
            problems = []
            for repo in members.keys() | self._scopes.keys():
                scope = self._scopes.setdefault(repo, _Scope(self._fleet, repo))
                ids = {session.id for session in members[repo]}
                if ids & stirred or scope.echoes.keys() - ids:
                    due = stirred & {
                        each.id for each in members[repo] if afresh or not scope.is_current(each)
                    }
                    problems += await scope.sweep(members[repo], due)
                    await self._publish(scope, members[repo], tell_agents)
                if not ids:
                    del self._scopes[repo]
            pictures = [scope.picture for scope in self._scopes.values()]
            conflicts, overlaps = ([each for one in pictures for each in one[side]] for side in (0, 1))
            return Picture(conflicts, overlaps), problems

    async def _publish(self, scope: _Scope, sessions: list[LiveSession], tell_agents: bool) -> None:
        fleet = self._fleet
        by_session: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        for contact in scope.picture.conflicts:
            for own in contact.sessions:
                by_session[own][next((key for key in contact.sessions if key != own), "")] = contact.files
        for session in sessions:
            if not session.is_stored:
                continue
            found, echo = by_session[session.id], scope.echoes.get(session.id)
            is_fresh = echo and echo.merged == session.record.merged
            if echo and is_fresh and session.merge_verdict != (echo.head, echo.is_merged):
                session.merge_verdict = echo.head, echo.is_merged
                session.changed()
            others = {other: other or scope.base_of(session.id) for other in found}
            if [*others.values()] != session.conflicts:
                session.conflicts = [*others.values()]
                session.changed()
            monitor = session.monitor
            memory, current = (
                monitor.activity,
                [f"{other}:{name}" for other in found for name in found[other]],
            )
            known, told = set(memory.known_conflicts), set(memory.told_conflicts)
            memory.known_conflicts = current
            memory.told_conflicts = [key for key in current if tell_agents or key in told]
            monitor.save()
            for other, files in found.items():
                keys, name = {f"{other}:{name}" for name in files}, fleet.registry.name_of(others[other])
                if not keys <= known:
                    session.emit("conflict", f"conflicts with {name} in {listed(files)}", other=name)
                if tell_agents and not keys <= told:
                    await send.tell(session, _warning(name, listed(files), is_base=not other))


def _warning(other: str, files: str, is_base: bool) -> str:
    if is_base:
        return f"Your work conflicts with {other}, your base, in {files}. Merge it in when you can."
    return f"Your work conflicts with that of the session {other} in {files}. Agree with it who changes what."
