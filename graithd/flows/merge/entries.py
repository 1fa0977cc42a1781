"""queue.json: what the merge queue has still to do, and what came of the latest merges."""

import asyncio
import hashlib
from datetime import datetime
from pathlib import Path

import msgspec

from graithd.sessions.environment_fingerprint import Fingerprint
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
    """A move of the base. It is stored before it is made, so that the next daemon can finish what follows."""

    branch: str
    before: str
    after: str
    head: str  # The session's HEAD.
    final: str  # The same, or the commit that `--commit` made on top of it.


class QueuedMerge(msgspec.Struct, kw_only=True, eq=False):
    id: str
    session_id: str
    options: MergeOptions
    # As it was trusted then. An earlier entry may change the file, and what an agent wrote is not trusted.
    project: RepoConfig
    fingerprint: Fingerprint  # Of the environment of `gr merge`, which is not stored.
    result: MergeResult
    changed_at: datetime
    state: EntryState = "queued"
    was_in_turn: bool = False  # When it was added. An agent that merges its own session is in one.
    retries: int = 0
    tried: str | None = None  # The session's HEAD at the latest try.
    # Digests of the session's work: at the latest try, and when `gr merge` was repeated during that.
    tried_work: str = ""
    wanted_work: str = ""
    waits_for: str = ""  # After it was handed back, or if its environment is lost.
    cancelled: str = ""  # Why it is being taken out.
    landing: Landing | None = None
    # Whether the session has been given its landing. The result can be stored before that, by another entry.
    is_settled: bool = False

    def digest_of(self, head: str, changes: TreeChanges) -> str:
        """It differs whenever the entry would merge something else."""
        uncommitted = changes.fingerprint if self.options.commit else []
        return hashlib.sha256(ascii((head, uncommitted)).encode()).hexdigest()

    @property
    def marker(self) -> str:
        """By this its processes are found, and its environment is kept."""
        return f"merge-{self.id}"

    @property
    def landing_marker(self) -> str:
        """For the git that moves the base, which is never ended half-way."""
        return f"land-{self.id}"


class _StoredQueue(msgspec.Struct):
    format: str
    version: int
    entries: list[QueuedMerge]


class QueueFile:
    """In the order in which they are taken."""

    def __init__(self, path: Path) -> None:
        self.all: list[QueuedMerge] = []
        self.problem: GraithError | None = None  # Why the file could not be read. It is then left alone.
        self._path = path
        self._writing = asyncio.Lock()
        try:
            stored = read_versioned(path, FORMAT, VERSION, _StoredQueue)
            self.all = stored.entries if stored else []
        except GraithError as error:
            self.problem = error

    def open_for(self, session_id: str) -> QueuedMerge | None:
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
