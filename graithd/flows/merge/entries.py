"""Defines queue.json, which holds the pending merges and the results of the latest finished ones."""

import asyncio
import hashlib
from datetime import datetime
from pathlib import Path

import msgspec

from graithd.sessions.environment_fingerprint import EnvironmentFingerprint
from graithd.workspaces.changes.uncommitted import TreeChanges
from graithd.workspaces.repo_config import RepoConfig
from protocol.errors import GraithError
from protocol.files import read_versioned, write_atomically
from protocol.messages.work import EntryState, MergeMethod, MergeResult

FORMAT = "graith-queue"
VERSION = 1
MAX_FINISHED = 100


class MergeOptions(msgspec.Struct, frozen=True):
    """The flags of `gr merge`."""

    method: MergeMethod
    into: str | None
    message: str | None
    commit: bool
    push: bool
    delete: bool
    hand_back: bool


class Landing(msgspec.Struct, frozen=True):
    """A move of the base branch to a merge's result.

    It is stored before the branch is moved, so that after a crash the next daemon can do the remaining steps.
    """

    branch: str
    before: str
    after: str
    head: str  # This is the session's HEAD.
    final: str  # This is `head`, or the commit that `--commit` made on top of it.


class QueuedMerge(msgspec.Struct, kw_only=True, eq=False):
    """One session's entry in the merge queue."""

    id: str
    session_id: str
    options: MergeOptions
    # This is the repository's config as it was trusted when the entry was queued. An earlier entry may change
    # the file, and what an agent wrote is not trusted.
    project: RepoConfig
    fingerprint: EnvironmentFingerprint  # This recognizes the environment of `gr merge`, which is not stored.
    result: MergeResult
    changed_at: datetime
    state: EntryState = "queued"
    # This says whether the agent was busy when the entry was added, as it is when it merges itself.
    was_in_turn: bool = False
    retries: int = 0
    tried: str | None = None  # This is the session's HEAD at the latest attempt.
    # These are digests of the session's work at the latest attempt, and at a `gr merge` that was repeated
    # during that attempt. If they differ, the entry is queued again.
    tried_work: str = ""
    wanted_work: str = ""
    # This tells the person what an entry needs after a hand-back, or after its environment was lost.
    waits_for: str = ""
    cancelled: str = ""  # This is the reason for cancelling the entry, or empty if it is not cancelled.
    landing: Landing | None = None
    # This says whether the landing has been recorded on the session. The stored result does not tell, because
    # another entry can save the queue before that.
    is_settled: bool = False

    def digest_of(self, head: str, changes: TreeChanges) -> str:
        """Return a digest of the session's work, which changes if the entry would merge other content."""
        uncommitted = changes.fingerprint if self.options.commit else []
        return hashlib.sha256(ascii((head, uncommitted)).encode()).hexdigest()

    @property
    def marker(self) -> str:
        """The GRAITH_LAUNCH_ID by which this merge's processes are found, and its key in `Environments`."""
        return f"merge-{self.id}"

    @property
    def landing_marker(self) -> str:
        """The GRAITH_LAUNCH_ID of the git command that moves the base branch.

        It differs from `marker`, because that command must never be ended half-way.
        """
        return f"land-{self.id}"


class _StoredQueue(msgspec.Struct):
    format: str
    version: int
    entries: list[QueuedMerge]


class QueueFile:
    """The entries of queue.json, in the order in which they are merged."""

    def __init__(self, path: Path) -> None:
        self.all: list[QueuedMerge] = []
        # If the file could not be read, this says why, and the file is left alone.
        self.problem: GraithError | None = None
        self._path = path
        self._writing = asyncio.Lock()
        try:
            stored = read_versioned(path, FORMAT, VERSION, _StoredQueue)
            self.all = stored.entries if stored else []
        except GraithError as error:
            self.problem = error

    def open_for(self, session_id: str) -> QueuedMerge | None:
        """Return the session's unfinished entry in the merge queue, if it has one."""
        return next(
            (each for each in self.all if each.session_id == session_id and each.state != "done"), None
        )

    def move_to_end(self, entry: QueuedMerge) -> None:
        self.all = [*(each for each in self.all if each is not entry), entry]

    async def save(self) -> None:
        async with self._writing:
            dropped = {
                each.id for each in [each for each in self.all if each.state == "done"][:-MAX_FINISHED]
            }
            self.all = [each for each in self.all if each.id not in dropped]
            content = msgspec.json.encode(_StoredQueue(FORMAT, VERSION, self.all), enc_hook=float)
            try:
                await asyncio.to_thread(write_atomically, self._path, content, sole_writer=True)
            except OSError as error:
                raise GraithError("io", f"cannot save {self._path} ({error.strerror})") from None
