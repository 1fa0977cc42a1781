"""The conflict radar: finds sessions whose work would conflict with each other or with their base.

It looks only at sessions that have changed, and merges only pairs that share a changed path. Its git objects
go into temporary stores, so that it leaves nothing in the person's repository.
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
from graithd.sessions.commits import SessionWork
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.workspaces.git.object_store import make_store, temporary_store
from graithd.workspaces.git.repository import BaseBranch
from graithd.workspaces.workspace import Repository, remove_tree
from protocol.errors import GraithError
from protocol.text import listed

log = logging.getLogger(__name__)

MIN_PAUSE = 0.3
REST_FACTOR = 2
# This limits one session's uncommitted files in a snapshot. The rest are compared only by their hashes.
MAX_SNAPSHOT_BYTES = 16 << 20


class CommonFiles(NamedTuple):
    """The files in which two sessions, or a session and its base, conflict or overlap."""

    sessions: tuple[str, ...]  # These are session ids. A single id means a conflict with the base.
    files: list[str]


class ConflictReport(NamedTuple):
    """The conflicts found, and the overlaps: files that two sessions change and that merge cleanly."""

    conflicts: list[CommonFiles]
    overlaps: list[CommonFiles]


@dataclass
class _SessionSnapshot:
    """A session's files as a commit, and the result of comparing that with the session's base."""

    work: SessionWork  # The work's store, if it has one, holds only this snapshot.
    head: str
    fingerprint: list[object]  # This changes whenever the uncommitted files do.
    commit: str
    merged: tuple[str, str] | None = None
    base: BaseBranch | None = None  # The fields below were worked out against this base.
    paths: set[str] = field(default_factory=set)
    # These are the folders above `paths`. Another session's file of the same name would conflict.
    folders: set[str] = field(default_factory=set)
    conflicts: list[str] = field(default_factory=list)
    is_merged: bool = False


class _RepositoryScanner:
    """Finds the conflicts among the sessions of one repository."""

    def __init__(self, fleet: Fleet, repo: Repository) -> None:
        self.report = ConflictReport([], [])
        self.snapshots: dict[str, _SessionSnapshot] = {}
        self._fleet = fleet
        self._repo = repo
        # This caches each pair's conflicting files. The key is all that the result depends on.
        self._pairs: dict[Hashable, list[str]] = {}

    def is_current(self, session: LiveSession) -> bool:
        """Whether the session's files are the same as at the last scan, going by its latest git status.

        The status can show that only for a tree with no uncommitted files.
        """
        snapshot, status = self.snapshots.get(session.id), session.git_status.latest
        return bool(
            snapshot
            and status.dirty is False
            and (snapshot.head, snapshot.fingerprint) == (status.commit, [])
        )

    def base_of(self, session_id: str) -> str:
        return base.branch if (base := self.snapshots[session_id].base) else ""

    async def scan(self, sessions: list[LiveSession], changed: set[str]) -> list[str]:
        """Work out the conflicts among `sessions` into `report`, and return a message for each failure.

        Files are read only for the sessions that are new, or whose id is in `changed`.
        """
        bases, problems = dict[object, BaseBranch](), []
        for session_id in self.snapshots.keys() - {session.id for session in sessions}:
            await self._forget(session_id)
        async with temporary_store(self._fleet.paths.stores) as merges:
            for session in sessions:
                record = session.record
                try:
                    if record.id in changed or record.id not in self.snapshots:
                        await self._take_snapshot(session)
                    snapshot = self.snapshots[record.id]
                    if snapshot.merged != record.merged:
                        snapshot.merged, snapshot.base = record.merged, None
                    key = record.workspace.base_branch, record.workspace.base_commit
                    bases[key] = bases.get(key) or await snapshot.work.base()
                    if snapshot.base != bases[key]:
                        await self._compare_with_base(snapshot, bases[key], merges)
                except (GraithError, OSError) as error:
                    await self._forget(record.id)
                    problems.append(f"{record.name} could not be compared ({error})")
            self.report = await self._build_report(
                [each.id for each in sessions if each.id in self.snapshots], merges, problems
            )
        return problems

    async def drop(self, session_ids: set[str]) -> None:
        """Forget some sessions, and their conflicts, without looking at the others again."""
        for session_id in session_ids:
            await self._forget(session_id)
        self.report = ConflictReport(
            *([each for each in side if session_ids.isdisjoint(each.sessions)] for side in self.report)
        )

    async def _forget(self, session_id: str) -> None:
        if (snapshot := self.snapshots.pop(session_id, None)) and snapshot.work.store:
            await asyncio.to_thread(remove_tree, snapshot.work.store)

    async def _take_snapshot(self, session: LiveSession) -> None:
        record = session.record
        work, known = SessionWork.of(session), self.snapshots.get(record.id)
        head, changes = await work.head_and_changes()
        if known and (known.head, known.fingerprint) == (head, changes.fingerprint):
            return
        await self._forget(record.id)
        needs_export = work.checkout.needs_export(head)
        if changes.paths or needs_export:
            work = replace(work, store=make_store(self._fleet.paths.stores))
        snapshot = self.snapshots[record.id] = _SessionSnapshot(work, head, changes.fingerprint, head)
        if changes.paths:
            snapshot.commit = await work.commit_files(changes, max_bytes=MAX_SNAPSHOT_BYTES)
        elif needs_export:
            await work.export_commit(head)

    def _work_with_stores(
        self, merges: Path, snapshot: _SessionSnapshot, *others: _SessionSnapshot
    ) -> SessionWork:
        """Return the `SessionWork` of `snapshot`, able to read the commits of `others` as well as its own.

        Each snapshot's git objects are in a temporary folder of its own. New ones go to the folder `merges`.
        """
        stores = tuple(each.work.store for each in (snapshot, *others) if each.work.store)
        return replace(snapshot.work, store=merges, other_stores=stores)

    async def _compare_with_base(self, snapshot: _SessionSnapshot, base: BaseBranch, merges: Path) -> None:
        snapshot.paths, snapshot.folders, snapshot.conflicts, snapshot.is_merged = set(), set(), [], False
        if snapshot.commit != snapshot.work.record.workspace.base_commit:
            work = self._work_with_stores(merges, snapshot)
            ground = await work.effective_base(base.commit, snapshot.commit)
            tree, snapshot.conflicts = await work.merger.try_merge(ground, snapshot.commit)
            snapshot.paths = {*await work.merger.changed_paths(base.commit, tree), *snapshot.conflicts}
            snapshot.folders = {str(folder) for path in snapshot.paths for folder in PurePath(path).parents}
            snapshot.is_merged = not (snapshot.paths or snapshot.fingerprint) and await work.is_merged(
                base.commit, snapshot.head
            )
        snapshot.base = base

    async def _conflicts_between(
        self, a: _SessionSnapshot, b: _SessionSnapshot, merges: Path, bases_after: dict[str, str]
    ) -> list[str]:
        """Return the files in which `b` would conflict once `a` is merged into the base.

        Merging the two commits directly would not tell, if the base has taken some of their work by a squash
        or a rebase. `bases_after` caches, by session id, the base with that session merged in.
        """
        first, second = self._work_with_stores(merges, a), self._work_with_stores(merges, b, a)
        if not a.base or a.base != b.base or a.conflicts or b.conflicts:
            return (await second.merger.try_merge(a.commit, b.commit)).conflicts
        if first.record.id not in bases_after:
            tree, _ = await first.merger.try_merge(
                await first.effective_base(a.base.commit, a.commit), a.commit
            )
            bases_after[first.record.id] = await first.merger.temporary_commit(tree, a.base.commit, a.commit)
        ground = await second.effective_base(bases_after[first.record.id], b.commit)
        return (await second.merger.try_merge(ground, b.commit)).conflicts

    async def _build_report(self, order: list[str], merges: Path, problems: list[str]) -> ConflictReport:
        snapshots = [self.snapshots[key] for key in order]
        conflicts = [
            CommonFiles((each.work.record.id,), each.conflicts) for each in snapshots if each.conflicts
        ]
        overlaps, pairs, bases_after = [], dict[Hashable, list[str]](), dict[str, str]()
        sharing = shared_paths([(each.paths, each.folders) for each in snapshots])
        for (one, other), shared in sorted(sharing.items()):
            a, b, ids = snapshots[one], snapshots[other], (order[one], order[other])
            if a.work.record.group and a.work.record.group == b.work.record.group:
                continue
            key = a.commit, b.commit, a.merged, b.merged, frozenset(shared), bool(a.conflicts or b.conflicts)
            if key not in self._pairs:
                try:
                    self._pairs[key] = await self._conflicts_between(a, b, merges, bases_after)
                except GraithError as error:
                    problems.append(
                        f"{a.work.record.name} could not be compared with {b.work.record.name} ({error})"
                    )
                    continue
            pairs[key] = self._pairs[key]
            # One session may contain more of the base than the other. The other's conflicts with that part of
            # the base are not conflicts between the two.
            files = [name for name in pairs[key] if name in shared or name not in a.conflicts + b.conflicts]
            if files:
                conflicts.append(CommonFiles(ids, files))
            if clean := sorted(shared - set(files)):
                overlaps.append(CommonFiles(ids, clean))
        self._pairs = pairs
        return ConflictReport(conflicts, overlaps)


def shared_paths(sessions: list[tuple[set[str], set[str]]]) -> dict[tuple[int, int], set[str]]:
    """Return the paths that each pair of sessions shares, keyed by the pair's indexes in the list.

    Each session is given as its changed paths and the folders above them. Pairs that share nothing cost no
    time, and are left out.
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


class ConflictRadar:
    """Watches all repositories for conflicts, and reports them on the sessions and as events."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._scanners: dict[Repository, _RepositoryScanner] = {}
        self._scanning = asyncio.Lock()

    async def run(self) -> None:
        while True:
            changed = await self._fleet.git_checks_done.take()
            settings, began = self._fleet.settings.config.conflicts, time.monotonic()
            if settings.watch:
                try:
                    await self.scan(changed, settings.tell_agents, afresh=False)
                except OSError as error:
                    log.warning("cannot look for conflicts", extra={"error": error})
            elif purged := changed - self._fleet.sessions.keys():
                await self._drop(purged)
            await asyncio.sleep(MIN_PAUSE + REST_FACTOR * (time.monotonic() - began))

    async def _drop(self, purged: set[str]) -> None:
        """Remove purged sessions from the known conflicts, including those noted on other sessions.

        This is needed only with `conflicts.watch` off. Otherwise the scan that follows a delete does it.
        """
        async with self._scanning:
            for scanner in self._scanners.values():
                await scanner.drop(purged)
            for session in self._fleet.sessions.values():
                if not purged.isdisjoint(session.conflicts):
                    session.conflicts = [other for other in session.conflicts if other not in purged]
                    activity = session.monitor.activity
                    for keys in activity.known_conflicts, activity.told_conflicts:
                        keys[:] = [key for key in keys if key.partition(":")[0] not in purged]
                    session.monitor.save()
                    session.changed()

    async def scan(
        self, changed: set[str], tell_agents: bool, afresh: bool = True
    ) -> tuple[ConflictReport, list[str]]:
        """Rescan the `changed` sessions, and return all known conflicts and the comparisons that failed.

        Each new conflict is emitted as an event and, with `tell_agents`, sent to the agents as a message.
        Without `afresh`, a session is not read again if its latest git status shows that it has not changed.
        """
        async with self._scanning:
            members: defaultdict[Repository, list[LiveSession]] = defaultdict(list)
            for session in self._fleet.undeleted():
                workspace = session.record.workspace
                if workspace.repo and workspace.kind == "worktree" and session.record.status != "creating":
                    members[workspace.repo].append(session)
            problems = []
            for repo in members.keys() | self._scanners.keys():
                scanner = self._scanners.setdefault(repo, _RepositoryScanner(self._fleet, repo))
                ids = {session.id for session in members[repo]}
                if ids & changed or scanner.snapshots.keys() - ids:
                    due = changed & {
                        each.id for each in members[repo] if afresh or not scanner.is_current(each)
                    }
                    problems += await scanner.scan(members[repo], due)
                    await self._publish(scanner, members[repo], tell_agents)
                if not ids:
                    del self._scanners[repo]
            reports = [scanner.report for scanner in self._scanners.values()]
            conflicts = [each for report in reports for each in report.conflicts]
            overlaps = [each for report in reports for each in report.overlaps]
            return ConflictReport(conflicts, overlaps), problems

    async def _publish(
        self, scanner: _RepositoryScanner, sessions: list[LiveSession], tell_agents: bool
    ) -> None:
        """Note on each session what it conflicts with and whether it is merged, and emit the new conflicts.

        With `tell_agents`, an agent also gets a message about each conflict that it has not been told of.
        """
        fleet = self._fleet
        by_session: defaultdict[str, dict[str, list[str]]] = defaultdict(dict)
        for conflict in scanner.report.conflicts:
            for own in conflict.sessions:
                by_session[own][next((key for key in conflict.sessions if key != own), "")] = conflict.files
        for session in sessions:
            if not session.is_stored:
                continue
            found, snapshot = by_session[session.id], scanner.snapshots.get(session.id)
            is_fresh = snapshot and snapshot.merged == session.record.merged
            if snapshot and is_fresh and session.merge_verdict != (snapshot.head, snapshot.is_merged):
                session.merge_verdict = snapshot.head, snapshot.is_merged
                session.changed()
            others = {other: other or scanner.base_of(session.id) for other in found}
            if [*others.values()] != session.conflicts:
                session.conflicts = [*others.values()]
                session.changed()
            monitor = session.monitor
            activity = monitor.activity
            current = [f"{other}:{name}" for other in found for name in found[other]]
            known, told = set(activity.known_conflicts), set(activity.told_conflicts)
            activity.known_conflicts = current
            activity.told_conflicts = [key for key in current if tell_agents or key in told]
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
