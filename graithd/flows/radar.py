"""Finds the sessions whose work would conflict, with each other or with their base.

It looks only at sessions that have done something, and merges only pairs that share a changed path. Its
objects go into a store of its own, so that it leaves nothing in the user's repository.
"""

import asyncio
import contextlib
import json
import os
import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import PurePath
from typing import NamedTuple

from graithd.sessions import mail
from graithd.sessions.fleet import Fleet
from graithd.sessions.records import Record
from graithd.sessions.work import Work
from graithd.workspaces.repository import Base
from graithd.workspaces.workspace import Repository, remove_tree
from graithd.workspaces.worktree import repo_folder
from protocol.errors import GraithError

PAUSE = 0.3
REST_FACTOR = 2
MOST_SNAPSHOTS = 1000  # Then the store is emptied, and filled again with what is current.
MOST_NAMED = 20


class Contact(NamedTuple):
    sessions: tuple[str, ...]  # Their ids. One alone is against its base.
    files: list[str]


class Picture(NamedTuple):
    conflicts: list[Contact]
    overlaps: list[Contact]


@dataclass
class _Echo:
    """What is known of one session."""

    work: Work
    look: object  # By which a change is noticed.
    commit: str
    merged: tuple[str, str] | None = None
    base: Base | None = None  # That the rest were worked out against.
    paths: set[str] = field(default_factory=set)
    folders: set[str] = field(default_factory=set)  # Above those, where another's file would be in the way.
    conflicts: list[str] = field(default_factory=list)


class _Scope:
    """One repository's."""

    def __init__(self, fleet: Fleet, repo: Repository) -> None:
        self.picture = Picture([], [])
        self._fleet = fleet
        self._repo = repo
        self._store = repo_folder(fleet.paths.radar, repo)
        self._echoes: dict[str, _Echo] = {}
        self._pairs: dict[tuple[str, str], list[str]] = {}  # By their commits.
        self._snapshots = MOST_SNAPSHOTS  # So that what the last daemon left is cleared first.

    @property
    def members(self) -> set[str]:
        return set(self._echoes)

    def is_current(self, session_id: str) -> bool:
        """By the git status that has just been read, which for a clean tree says all."""
        echo, status = self._echoes.get(session_id), self._fleet.trees.status(session_id)
        return bool(echo and not status.dirty and echo.look == (status.commit, []))

    def base_of(self, session_id: str) -> str:
        return base.branch if (base := self._echoes[session_id].base) else ""

    async def sweep(self, records: list[Record], stirred: set[str]) -> list[str]:
        """Returns why some sessions could not be seen."""
        if self._snapshots >= MOST_SNAPSHOTS or not records:
            await asyncio.to_thread(remove_tree, self._store)
            self._echoes, self._snapshots = {}, 0
        echoes, bases, problems = {}, dict[object, Base](), []
        for record in records:
            try:
                echo = self._echoes.get(record.id)
                echo = echo if echo and record.id not in stirred else await self._look_at(record, echo)
                if echo.merged != record.merged:
                    echo.merged, echo.base = record.merged, None
                key = record.workspace.base_branch, record.workspace.base_commit
                bases[key] = bases.get(key) or await echo.work.base()
                await self._against_base(echo, bases[key])
                echoes[record.id] = echo
            except (GraithError, OSError) as error:
                problems.append(f"{record.name} could not be compared ({error})")
        self._echoes = echoes
        self.picture = await self._draw()
        return problems

    async def _look_at(self, record: Record, known: _Echo | None) -> _Echo:
        self._store.mkdir(parents=True, exist_ok=True)
        theirs = json.dumps(os.path.join(self._repo.git_dir, "objects"), ensure_ascii=False)
        git = self._fleet.git(record).with_env(
            GIT_OBJECT_DIRECTORY=str(self._store), GIT_ALTERNATE_OBJECT_DIRECTORIES=theirs
        )
        work = Work(self._fleet, record, git)
        head, changes = await work.look()
        _, uncommitted = look = head, changes.fingerprint
        if known and known.look == look:
            return known
        self._snapshots += 1
        untouched = head == record.workspace.base_commit and not uncommitted
        return _Echo(work, look, head if untouched else await work.latest(head, bool(uncommitted)))

    async def _against_base(self, echo: _Echo, base: Base) -> None:
        combiner = echo.work.combiner
        if echo.commit == echo.work.record.workspace.base_commit:
            echo.paths, echo.folders, echo.conflicts = set(), set(), []
        elif echo.base != base:
            ground = await echo.work.ground(base.commit, echo.commit)
            tree, echo.conflicts = await combiner.try_merge(ground, echo.commit)
            echo.paths = {*await combiner.changed_paths(base.commit, tree), *echo.conflicts}
            echo.folders = {str(folder) for path in echo.paths for folder in PurePath(path).parents}
        echo.base = base

    async def _draw(self) -> Picture:
        conflicts = [Contact((key,), echo.conflicts) for key, echo in self._echoes.items() if echo.conflicts]
        overlaps, pairs = [], {}
        for (one, a), (other, b) in combinations([each for each in self._echoes.items() if each[1].paths], 2):
            group = a.work.record.group
            shared = (a.paths & b.paths) | (a.paths & b.folders) | (a.folders & b.paths)
            if not shared or (group and group == b.work.record.group):
                continue
            if (key := (a.commit, b.commit)) not in self._pairs:
                with contextlib.suppress(GraithError):  # As for histories that are unrelated.
                    self._pairs[key] = (await a.work.combiner.try_merge(*key)).conflicts
            pairs[key] = self._pairs.get(key, [])
            # One may have more of the base than the other, whose quarrel with that is not the pair's.
            files = [name for name in pairs[key] if name in shared or name not in a.conflicts + b.conflicts]
            conflicts += [Contact((one, other), files)] if files else []
            overlaps += [Contact((one, other), clean)] if (clean := sorted(shared - set(files))) else []
        self._pairs = pairs
        return Picture(conflicts, overlaps)


class Radar:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._scopes: dict[Repository, _Scope] = {}
        self._sweeping = asyncio.Lock()

    async def run(self) -> None:
        while True:
            stirred = await self._fleet.trees.looked_at.take()
            settings, began = self._fleet.settings.config.conflicts, time.monotonic()
            if settings.watch:
                await self.sweep(stirred, settings.tell_agents, afresh=False)
            await asyncio.sleep(PAUSE + REST_FACTOR * (time.monotonic() - began))

    async def sweep(
        self, stirred: set[str], tell_agents: bool, afresh: bool = True
    ) -> tuple[Picture, list[str]]:
        """All that it knows afterwards, and why some sessions could not be seen."""
        async with self._sweeping:
            members: defaultdict[Repository, list[Record]] = defaultdict(list)
            for record in self._fleet.registry.live():
                workspace = record.workspace
                if workspace.repo and workspace.kind == "worktree" and record.status != "creating":
                    members[workspace.repo].append(record)
            problems = []
            for repo in members.keys() | self._scopes.keys():
                scope = self._scopes.setdefault(repo, _Scope(self._fleet, repo))
                ids = {record.id for record in members[repo]}
                if ids & stirred or scope.members - ids:
                    due = {key for key in ids & stirred if afresh or not scope.is_current(key)}
                    problems += await scope.sweep(members[repo], due)
                    await self._publish(scope, members[repo], tell_agents)
            pictures = [scope.picture for scope in self._scopes.values()]
            conflicts, overlaps = ([each for one in pictures for each in one[side]] for side in (0, 1))
            return Picture(conflicts, overlaps), problems

    async def _publish(self, scope: _Scope, records: list[Record], tell_agents: bool) -> None:
        fleet = self._fleet
        for record in records:
            found = {
                next((key for key in contact.sessions if key != record.id), ""): contact.files
                for contact in scope.picture.conflicts
                if record.id in contact.sessions
            }
            if record.id not in fleet.registry.records:
                continue
            others = {other: other or scope.base_of(record.id) for other in found}
            if [*others.values()] != fleet.conflicts.get(record.id, []):
                fleet.conflicts[record.id] = [*others.values()]
                fleet.registry.changed(record.id)
            monitor = fleet.monitor(record.id)
            memory, current = monitor.memory, [f"{other}:{name}" for other in found for name in found[other]]
            known, told = set(memory.known_conflicts), set(memory.told_conflicts)
            memory.known_conflicts = current
            memory.told_conflicts = [key for key in current if tell_agents or key in told]
            monitor.save()
            for other, files in found.items():
                keys, name = {f"{other}:{name}" for name in files}, fleet.registry.name_of(others[other])
                listed = ", ".join(files[:MOST_NAMED]) + (" and more" if len(files) > MOST_NAMED else "")
                if not keys <= known:
                    fleet.journal.emit(
                        record.id, "conflict", f"conflicts with {name} in {listed}", other=name
                    )
                if tell_agents and not keys <= told:
                    await mail.tell(fleet, record, _warning(name, listed, is_base=not other))


def _warning(other: str, files: str, is_base: bool) -> str:
    if is_base:
        return f"Your work conflicts with {other}, your base, in {files}. Merge it in when you can."
    return f"Your work conflicts with that of the session {other} in {files}. Agree with it who changes what."
