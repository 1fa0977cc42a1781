"""The merge queue, which merges one session at a time in each repository.

The queue is stored, and carries on whether or not a client is following it.
"""

import asyncio
import contextlib
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable

from graithd.flows.merge.attempt import MergeAttempt
from graithd.flows.merge.check import TrialRunner
from graithd.flows.merge.entries import MergeOptions, QueuedMerge, QueueFile
from graithd.flows.merge.hand_back import hand_back, retry_blocker
from graithd.keeper.processes import end_processes, started_since
from graithd.sessions.commits import SessionWork
from graithd.sessions.environment_fingerprint import EnvironmentFingerprint, fingerprint_key
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.records import Record, now
from graithd.state.services import Notify
from graithd.workspaces.repo_config import REPO_CONFIG_FILE, RepoConfig, read_trusted_config
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.messaging import HUMAN
from protocol.messages.sessions import Environment
from protocol.messages.work import EntryState, Merge, MergeResult, QueueEntry
from protocol.text import listed

log = logging.getLogger(__name__)

# An entry's latest notices are kept until some seconds after its end, for a client that follows it late.
MAX_NOTICES, NOTICE_RETENTION = 2500, 30.0
POLL_INTERVAL = 0.5
REST_FACTOR = 20  # This keeps polling for agents' commits to a twentieth of a core at most.
LANDING_TIMEOUT = 120.0
STOP_TIMEOUT = 10.0
PENDING_STATES = "queued", "checking"


class MergeQueue:
    def __init__(self, fleet: Fleet, trials: TrialRunner) -> None:
        self._fleet = fleet
        self._trials = trials
        self._entries = QueueFile(fleet.paths.queue)
        # The keys are the repositories' git directories.
        self._running: dict[str, tuple[QueuedMerge, asyncio.Task[None]]] = {}
        # This holds, by entry id, the part of each running merge that can be cancelled.
        self._attempts: dict[str, asyncio.Task[None]] = {}
        self._notices: dict[str, deque[Notice]] = {}
        self._followers: list[tuple[set[str], Notify]] = []
        self._changed = asyncio.Event()
        self._is_open = False
        self._interrupted = [entry for entry in self._entries.all if entry.state in PENDING_STATES]
        for entry in self._interrupted:
            self._set_state(entry, "queued")

    @property
    def warnings(self) -> list[str]:
        return [f"nothing can be merged, since {problem}"] if (problem := self._entries.problem) else []

    async def run(self) -> None:
        """Resume the merges that the last daemon left, and then watch the queued sessions for ever.

        A handed-back merge is retried once its agent has committed, and a deleted session's is cancelled.
        """
        await _end_leftovers(self._interrupted)
        self._interrupted, self._is_open = [], True
        self._dispatch()
        while True:
            while all(entry.state == "done" for entry in self._entries.all):
                await self._changed.wait()
            began = time.monotonic()
            await self._poll_sessions()
            self._dispatch()
            await asyncio.sleep(POLL_INTERVAL + REST_FACTOR * min(time.monotonic() - began, 1))

    def stop(self, hand_over: bool) -> None:
        """Start no more merges, and leave all entries to the next daemon.

        With `hand_over`, that daemon starts at once and runs the trials' teardowns. Otherwise the running
        attempts are cancelled, and so tear their trials down themselves.
        """
        self._is_open, self._trials.leaves_teardown = False, hand_over
        for attempt in [] if hand_over else self._attempts.values():
            if not attempt.cancelling():
                attempt.cancel()

    async def finish(self) -> None:
        """After `stop`, wait up to `STOP_TIMEOUT` for the cancelled merges to tear their trials down."""
        deadline = time.monotonic() + (0 if self._trials.leaves_teardown else STOP_TIMEOUT)
        while (self._attempts or not self._trials.is_idle) and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def add(self, request: Merge, notify: Notify) -> list[QueuedMerge]:
        """Queue a merge for each session in the request, save the queue, and return the entries.

        Either all are added or none. A session that is queued already with the same options keeps its entry.
        """
        fleet, entries = self._fleet, self._entries
        if entries.problem:
            raise entries.problem
        options = MergeOptions(
            method=request.method,
            into=request.into,
            message=request.message,
            commit=request.commit,
            push=request.push,
            delete=request.delete,
            hand_back=request.hand_back,
        )
        sessions = dict.fromkeys(map(fleet.find, request.sessions))
        for session in sessions:
            await self._note_newer_work(session, options)
        wanted = [self._entry_for(session, options, request) for session in sessions]
        if request.check and not all(entry.project.check for entry in wanted):
            notify(
                Notice(
                    f"nothing is checked, since no {REPO_CONFIG_FILE} names a check; `gr init` writes one",
                    "info",
                )
            )
        added = [entry for entry in wanted if entry not in entries.all]
        replaced = [old for entry in added if (old := entries.open_for(entry.session_id))]
        entries.all = [*(entry for entry in entries.all if entry not in replaced), *added]
        for entry in added:
            fleet.environments.keep(entry.marker, request.environment)
        try:
            await entries.save()
        except GraithError:
            entries.all = [*(entry for entry in entries.all if entry not in added), *replaced]
            raise
        for entry in replaced:
            fleet.environments.keep(entry.marker, None)
            entry.state = "done"
        for entry in added:
            if entry.state == "queued":
                self._set_state(entry, "queued")
        self._dispatch()
        return wanted

    async def follow(self, entry_ids: list[str], notify: Notify) -> list[MergeResult]:
        """Pass the progress of some queued merges to `notify` until all end, and return their results."""
        by_id = {entry.id: entry for entry in self._entries.all}
        if not by_id.keys() >= set(entry_ids):
            raise GraithError("not_found", "the merge queue no longer has that entry", "see `gr queue`")
        entries, follower = [by_id[each] for each in entry_ids], (set(entry_ids), notify)
        for entry in entries:
            for notice in self._notices.get(entry.id, ()):
                notify(notice)
        self._followers.append(follower)
        try:
            while waiting := [entry for entry in entries if entry.state in PENDING_STATES]:
                ahead = self._running.get(self._repository_of(waiting[0]))
                if ahead and ahead[0] not in entries:
                    notify(Notice(f"Waiting for the merge of {ahead[0].result.session}", "progress"))
                elif waiting[0].waits_for:
                    notify(Notice(f"Waiting for {waiting[0].waits_for}", "progress"))
                await self._changed.wait()
        finally:
            self._followers.remove(follower)
        return [entry.result for entry in entries]

    async def cancel(self, entries: list[QueuedMerge]) -> None:
        """Take entries out of the queue, and give their trials a moment to be torn down."""
        for entry in entries:  # There is no await here, so none of them can start when another ends.
            self._cancel_entry(entry, "it was cancelled")
        await self._entries.save()
        if ending := [task for entry, task in self._running.values() if entry in entries]:
            await asyncio.wait(ending, timeout=STOP_TIMEOUT)

    def _cancel_entry(self, entry: QueuedMerge, reason: str) -> None:
        if entry.state == "done" or entry.cancelled:
            return
        entry.cancelled = reason
        if attempt := self._attempts.get(entry.id):
            attempt.cancel()
        elif entry.state != "checking" and not entry.landing:
            if entry.result.status == "queued":
                entry.result.status, entry.result.message = "refused", reason
            self._set_state(entry, "done")

    def find(self, record: Record) -> QueuedMerge:
        if not (entry := self._entries.open_for(record.id)):
            raise GraithError("not_found", f"{record.name} is not in the merge queue", "see `gr queue`")
        return entry

    def entries(self) -> list[QueuedMerge]:
        if self._entries.problem:
            raise self._entries.problem
        return self._entries.all

    def view(self, entry: QueuedMerge) -> QueueEntry:
        record = self._fleet.registry.records.get(entry.session_id)
        progress = self._notices.get(entry.id) if entry.state == "checking" else None
        return QueueEntry(
            session=record.name if record else entry.result.session,
            session_id=entry.session_id,
            state=entry.state,
            base=entry.result.base or entry.options.into or (record and record.workspace.base_branch) or None,
            since=entry.changed_at,
            retries=entry.retries,
            detail=progress[-1].text.strip() if progress else "",
            waits_for="" if entry.state == "done" else entry.waits_for,
            result=None if entry.state in PENDING_STATES else entry.result,
        )

    async def _note_newer_work(self, session: LiveSession, options: MergeOptions) -> None:
        """Note the session's latest work, when `gr merge` is repeated while its merge is running.

        If that differs from the work that is being merged, the merge is queued again when it ends.
        """
        entry = self._entries.open_for(session.id)
        if entry and entry.state == "checking" and entry.options == options:
            with contextlib.suppress(GraithError, OSError):  # The entry itself will say what is wrong.
                head, changes = await SessionWork.of(session).head_and_changes()
                if changes.paths or not (entry.landing and entry.landing.final == head):
                    entry.wanted_work = entry.digest_of(head, changes)

    def _entry_for(self, session: LiveSession, options: MergeOptions, request: Merge) -> QueuedMerge:
        """Return the session's waiting or running merge, or a new entry that is not in the queue yet.

        This raises `in_use` if the session is queued already with other options.
        """
        record = session.record
        repo, check = record.workspace.repo, request.check
        if (
            (known := self._entries.open_for(record.id))
            and known.state in PENDING_STATES
            and not known.waits_for
        ):
            if known.options != options or (known.project.check and not check):
                cause = f"{record.name} is in the merge queue already, with other options"
                raise GraithError("in_use", cause, "`gr queue cancel` takes it out")
            return known
        project = read_trusted_config(self._fleet.paths, repo) if repo and check else RepoConfig()
        entry_id = secrets.token_hex(4)
        result = MergeResult(record.name, "queued", entry=entry_id)
        return QueuedMerge(
            id=entry_id,
            session_id=record.id,
            options=options,
            project=project,
            fingerprint=EnvironmentFingerprint.of(request.environment, fingerprint_key(self._fleet.paths)),
            result=result,
            changed_at=now(),
            was_in_turn=session.monitor.is_busy,
        )

    def _repository_of(self, entry: QueuedMerge) -> str:
        record = self._fleet.registry.records.get(entry.session_id)
        return record.workspace.repo.git_dir if record and record.workspace.repo else ""

    def _set_state(self, entry: QueuedMerge, state: EntryState) -> None:
        fleet = self._fleet
        if state != entry.state:
            entry.state, entry.changed_at = state, now()
        if session := fleet.sessions.get(entry.session_id):
            session.queue_state = state if state in ("queued", "checking") else None
        if state == "done":
            self._entries.move_to_end(entry)
            fleet.environments.keep(entry.marker, None)
        fleet.registry.changed(entry.session_id)
        self._changed.set()
        self._changed = asyncio.Event()

    def _dispatch(self) -> None:
        """Start the next queued entry in each repository that has none running."""
        for entry in self._entries.all if self._is_open else ():
            repository = self._repository_of(entry)
            is_next = entry.state == "queued" and repository not in self._running
            if is_next and (environment := self._environment_of(entry)):
                self._set_state(entry, "checking")
                notify = self._notifier(entry)
                attempt = MergeAttempt(self._fleet, self._trials, self._entries, entry, environment, notify)
                self._attempts[entry.id] = asyncio.create_task(attempt.run())
                self._running[repository] = (
                    entry,
                    asyncio.create_task(self._finish_attempt(repository, attempt)),
                )

    def _environment_of(self, entry: QueuedMerge) -> Environment | None:
        """Return the environment of the `gr merge` that queued an entry, or None if it is lost.

        After a reboot it is rebuilt from the daemon's or the person's latest environment, if either has the
        same values. If not, this sets the entry's `waits_for`, and tells the person through an event.
        """
        environments, known = self._fleet.environments, entry.waits_for
        entry.waits_for = ""
        if kept := environments.get(entry.marker):
            return kept
        # A cancelled entry only records a merge that was already made, and runs no script.
        if entry.cancelled:
            return Environment.current()
        for offered in filter(None, [Environment.current(), environments.get(HUMAN)]):
            if not (differing := entry.fingerprint.differences(offered, fingerprint_key(self._fleet.paths))):
                return entry.fingerprint.rebuild(offered)
        hint = f"`gr merge {entry.result.session}` goes on with your shell's"
        entry.waits_for = (
            f"its own values of {listed(differing, 5)}, which were lost when the daemon stopped; {hint}"
        )
        if entry.waits_for != known:
            self._fleet.event_log.emit(
                entry.session_id, "merge_failed", f"waits to be merged, for {entry.waits_for}"
            )
            self._set_state(entry, "queued")
        return None

    async def _finish_attempt(self, repository: str, attempt: MergeAttempt) -> None:
        """Wait for an attempt to end, then requeue, hand back or finish its entry, and start the next."""
        entry, task = attempt.entry, self._attempts[attempt.entry.id]
        await asyncio.wait([task])
        del self._attempts[entry.id]
        asyncio.get_running_loop().call_later(NOTICE_RETENTION, self._drop_notices, entry)
        if task.cancelled() and not entry.cancelled:  # The daemon is stopping.
            return
        has_more = entry.wanted_work not in ("", entry.tried_work) and not entry.result.deleted
        entry.wanted_work = ""
        if has_more and not task.cancelled() and not entry.cancelled and not task.exception():
            del self._running[repository]
            await self._queue_again(entry)
            return
        try:
            if task.cancelled():
                attempt.fail(entry.cancelled if entry.result.status == "queued" else "the rest was cancelled")
            elif error := task.exception():
                log.error("a merge failed", exc_info=error)
                attempt.fail(f"the daemon hit a bug ({error!a:.300}); see {self._fleet.paths.log}")
            if attempt.agent_can_mend and entry.options.hand_back and not entry.cancelled:
                await hand_back(self._fleet, entry)
            if entry.result.message and not task.cancelled() and not entry.result.handed_back:
                self._announce_failure(entry)
        finally:
            self._set_state(
                entry, "handed_back" if entry.result.handed_back and not entry.cancelled else "done"
            )
            del self._running[repository]
            self._dispatch()
            await self._save()

    def _notifier(self, entry: QueuedMerge) -> Callable[[Notice], None]:
        """Return a function that passes a merge's notices to the clients that follow it.

        The function also keeps the notices, for clients that begin to follow later.
        """
        kept = self._notices[entry.id] = deque(maxlen=MAX_NOTICES)

        def notify(notice: Notice) -> None:
            if kept and kept[-1].level == "progress":
                kept.pop()
            kept.append(notice)
            for entry_ids, follower in self._followers:
                if entry.id in entry_ids:
                    follower(notice)

        return notify

    def _drop_notices(self, entry: QueuedMerge) -> None:
        if entry.id not in self._attempts:
            self._notices.pop(entry.id, None)

    def _announce_failure(self, entry: QueuedMerge) -> None:
        result, is_followed = entry.result, any(entry.id in entry_ids for entry_ids, _ in self._followers)
        verdict = "was merged, but" if result.status in ("merged", "nothing") else "was not merged:"
        self._fleet.event_log.emit(
            entry.session_id, "merge_failed", f"{verdict} {result.message}", attached=is_followed
        )

    async def _poll_sessions(self) -> None:
        """Retry the handed-back entries that are ready, and cancel the entries of deleted sessions."""
        for entry in [each for each in self._entries.all if each.state != "done"]:
            session = self._fleet.sessions.get(entry.session_id)
            if session and not (record := session.record).deleted_at:
                if entry.state == "handed_back":
                    entry.waits_for = await retry_blocker(session, entry)
                    if not entry.waits_for and self._entries.open_for(record.id) is entry:
                        await self._retry(entry, record)
            elif not entry.landing:
                self._cancel_entry(entry, "it was deleted")
                await self._save()

    async def _retry(self, entry: QueuedMerge, record: Record) -> None:
        entry.retries, entry.waits_for = entry.retries + 1, ""
        if entry.project.check and record.workspace.repo:
            with contextlib.suppress(GraithError):  # The person may have trusted a newer check since.
                latest = read_trusted_config(self._fleet.paths, record.workspace.repo)
                entry.project = latest if latest.check else entry.project
        self._entries.move_to_end(entry)
        await self._queue_again(entry)

    async def _queue_again(self, entry: QueuedMerge) -> None:
        name = self._fleet.registry.name_of(entry.session_id)
        entry.result = MergeResult(name, "queued", entry=entry.id)
        entry.landing, entry.is_settled = None, False
        self._set_state(entry, "queued")
        await self._save()
        self._dispatch()

    async def _save(self) -> None:
        """Save the queue, and only log a failure: the next daemon can work a lost result out again."""
        try:
            await self._entries.save()
        except GraithError as error:
            log.error(error.message)


async def _end_leftovers(entries: list[QueuedMerge]) -> None:
    """End the git hooks and pushes that the last daemon left running for these merges.

    A git that is moving a base branch is not ended, but awaited for up to `LANDING_TIMEOUT`.
    """
    if entries:
        await end_processes({entry.marker for entry in entries})
    deadline = time.monotonic() + LANDING_TIMEOUT
    for marker in [entry.landing_marker for entry in entries if entry.landing]:
        while time.monotonic() < deadline and await started_since(marker, None, 0):
            await asyncio.sleep(0.1)
