"""Sessions' work: trusting a repository's commands, conflicts, diffs and merging."""

from datetime import datetime
from typing import Literal

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.sessions import Environment, Session, Sessions

Method = Literal["merge", "squash", "rebase"]
EntryState = Literal["queued", "checking", "handed_back", "done"]


class Trusted(Message):
    path: str
    trusted: bool
    text: str


class Trust(Request[Trusted]):
    """The `.graith.toml` of the repository that holds `folder`, as it is now. None only asks."""

    folder: str
    trusted: bool | None = True


class ProposedFile(msgspec.Struct):
    path: str
    text: str


class Proposal(Message):
    files: list[ProposedFile]
    notes: list[str]


class ProposeProject(Request[Proposal]):
    """The `.graith.toml` and `.worktreeinclude` that suit the repository, less those that it has."""

    folder: str
    environment: Environment


class Initialized(msgspec.Struct):
    """What `gr init` prints."""

    written: list[ProposedFile]
    notes: list[str]
    trusted: bool


class Collision(msgspec.Struct):
    sessions: list[str]  # One alone collides with its base.
    files: list[str]


class Conflicts(Message):
    conflicts: list[Collision]
    overlaps: list[Collision]  # Files that two sessions have changed, and that merge cleanly.


class FindConflicts(Request[Conflicts]):
    tell_agents: bool = False


class FileChange(msgspec.Struct):
    path: str
    added: int | None  # None for a binary file.
    removed: int | None


class Changes(Message):
    session: str
    base: str
    files: list[FileChange]


class PatchChunk(Message):
    data: bytes


class ReadDiff(Request[Done]):
    """Answered by `Changes`, and then with `patch` by `PatchChunk`s."""

    session: str
    patch: bool = True


class MergeResult(msgspec.Struct):
    session: str
    status: Literal["queued", "merged", "nothing", "conflict", "check_failed", "refused"]
    message: str = ""
    base: str | None = None
    commit: str | None = None  # Where the base is afterwards.
    files: list[str] = []  # In conflict.
    output: str = ""  # The end of what a failed check, hook or push printed.
    handed_back: bool = False
    deleted: bool = False
    pushed: bool = False
    log: str | None = None  # The file with all that a failed check printed.
    entry: str | None = None  # Its id in the merge queue.


class Merged(Message):
    results: list[MergeResult]


class Merge(Request[Merged], kw_only=True):
    """Add sessions to the merge queue, and follow them. They stay there if the connection ends."""

    sessions: list[str]
    environment: Environment
    method: Method = "merge"
    into: str | None = None
    message: str | None = None
    commit: bool = False
    check: bool = True
    push: bool = False
    delete: bool = False
    hand_back: bool = False
    background: bool = False  # Answer at once, with results that are "queued".


class FollowMerges(Request[Merged]):
    entries: list[str]


class QueueEntry(Message, kw_only=True):
    session: str
    session_id: str
    state: EntryState
    base: str | None
    since: datetime
    retries: int
    detail: str  # The last line that it printed, while it is being checked.
    waits_for: str  # After it was handed back, or if its environment was lost in a reboot.
    result: MergeResult | None


class Queue(Message):
    queue: list[QueueEntry]
    finished: list[QueueEntry]  # The latest last.


class ListQueue(Request[Queue]):
    pass


class CancelMerges(Request[Merged]):
    """Take entries out of the merge queue, by their sessions or by their ids."""

    sessions: list[str] = []
    entries: list[str] = []


class Checked(Message):
    session: str
    status: Literal["passed", "failed", "conflict"]
    base: str
    commit: str
    message: str = ""
    files: list[str] = []  # In conflict.
    output: str = ""
    log: str | None = None


class CheckSession(Request[Checked]):
    session: str
    environment: Environment


class Synced(Message):
    session: str
    status: Literal["synced", "nothing", "conflict"]
    base: str
    commit: str  # The session's HEAD afterwards.
    message: str = ""
    files: list[str] = []  # In conflict.
    handed_back: bool = False


class Sync(Request[Synced]):
    session: str
    environment: Environment
    hand_back: bool = False


class Head(Message):
    """A session's last commit, which the user's repository now has."""

    session: Session
    commit: str
    branch: str  # The one that it was made with, whichever its agent has checked out since.
    base: str
    subjects: list[str]  # Oldest first.
    body: str  # Of the only commit, if there is just one.
    remote: str | None = None  # The one that its branch is pushed to.
    base_remote: str | None = None


class GetHead(Request[Head]):
    session: str


class Prune(Request[Sessions]):
    environment: Environment
    dry_run: bool = False


class Attempt(msgspec.Struct):
    name: str
    agent: str
    model: str | None
    state: str
    files: list[FileChange]
    check: Literal["passed", "failed"] | None
    seconds: float | None  # That its agent has spent working.
    cost_usd: float | None


class Comparison(Message):
    sessions: list[Attempt]


class Compare(Request[Comparison]):
    names: list[str]  # Of sessions, or of a group that `gr new` started together.
    environment: Environment
    check: bool = True
