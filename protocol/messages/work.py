"""Messages about the work in sessions: diffs, conflicts, checks, merges, and trusting a repository."""

from datetime import datetime
from typing import Literal

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.fields import LocalPath, RoutedId, SessionRef, Verbatim
from protocol.messages.sessions import Environment, Session, Sessions

MergeMethod = Literal["merge", "squash", "rebase"]
EntryState = Literal["queued", "checking", "handed_back", "done"]


class Trusted(Message):
    path: Verbatim
    trusted: bool
    text: Verbatim


class Trust(Request[Trusted]):
    """Trust or distrust the current `.graith.toml` of the repository that holds `folder`.

    If `trusted` is None, nothing changes and the reply gives the current state.
    """

    folder: LocalPath
    trusted: bool | None = True


class ProposedFile(msgspec.Struct):
    path: Verbatim
    text: Verbatim


class Proposal(Message):
    files: list[ProposedFile]
    notes: list[Verbatim]


class ProposeProject(Request[Proposal]):
    """Ask what `gr init` should write: a `.graith.toml` and a `.worktreeinclude` for the repository.

    A file that the repository has already is not proposed. The daemon writes nothing.
    """

    folder: LocalPath
    environment: Environment


class Initialized(msgspec.Struct):
    """The JSON output of `gr init`."""

    written: list[ProposedFile]
    notes: list[str]
    trusted: bool


class FileOverlap(msgspec.Struct):
    """Files that two sessions, or a session and its base, have both changed."""

    sessions: list[Verbatim]  # A single name means that the session collides with its base.
    files: list[Verbatim]


class Conflicts(Message):
    conflicts: list[FileOverlap]
    overlaps: list[FileOverlap]  # Files that two sessions have changed, and that merge cleanly.


class FindConflicts(Request[Conflicts]):
    tell_agents: bool = False


class FileChange(msgspec.Struct):
    path: Verbatim
    added: int | None  # None for a binary file.
    removed: int | None


class Changes(Message):
    session: Verbatim
    base: Verbatim
    files: list[FileChange]


class PatchChunk(Message):
    data: bytes


class ReadDiff(Request[Done]):
    """Read a session's diff. The daemon sends `Changes`, and then `PatchChunk`s if `patch` is set."""

    session: SessionRef
    patch: bool = True
    binary: bool = False  # The patch also holds the content of binary files, as `git diff --binary` gives it.


class MergeResult(msgspec.Struct):
    session: Verbatim
    status: Literal["queued", "merged", "nothing", "conflict", "check_failed", "refused"]
    message: Verbatim = ""
    base: Verbatim | None = None
    commit: Verbatim | None = None  # The base's commit after the merge.
    files: list[Verbatim] = []  # The files that conflict.
    output: Verbatim = ""  # The end of what a failed check, hook or push printed.
    handed_back: bool = False
    deleted: bool = False
    pushed: bool = False
    log: Verbatim | None = None  # The file with all that a failed check printed.
    entry: Verbatim | None = None  # The id of the merge queue's entry.


class Merged(Message):
    results: list[MergeResult]


class Merge(Request[Merged], kw_only=True):
    """Add sessions to the merge queue and wait for the results. They stay queued if the connection ends."""

    sessions: list[SessionRef]
    environment: Environment
    method: MergeMethod = "merge"
    into: Verbatim | None = None
    message: Verbatim | None = None
    commit: bool = False
    check: bool = True
    push: bool = False
    delete: bool = False
    hand_back: bool = False
    background: bool = False  # Answer at once, with results that are "queued".


class FollowMerges(Request[Merged]):
    entries: list[Verbatim]


class QueueEntry(Message, kw_only=True):
    session: Verbatim
    session_id: RoutedId
    state: EntryState
    base: Verbatim | None
    since: datetime
    retries: int
    detail: Verbatim  # The last line of the check's output, while the check runs.
    # What the entry is waiting for, if it was handed back or a reboot lost its environment.
    waits_for: Verbatim
    result: MergeResult | None


class Queue(Message):
    queue: list[QueueEntry]
    finished: list[QueueEntry]  # Oldest first.


class ListQueue(Request[Queue]):
    pass


class CancelMerges(Request[Merged]):
    """Take entries out of the merge queue, by their sessions or by their ids."""

    sessions: list[SessionRef] = []
    entries: list[Verbatim] = []


class Checked(Message):
    session: Verbatim
    status: Literal["passed", "failed", "conflict"]
    base: Verbatim
    commit: Verbatim
    message: Verbatim = ""
    files: list[Verbatim] = []  # The files that conflict.
    output: Verbatim = ""
    log: Verbatim | None = None


class CheckSession(Request[Checked]):
    session: SessionRef
    environment: Environment


class Synced(Message):
    session: Verbatim
    status: Literal["synced", "nothing", "conflict"]
    base: Verbatim
    commit: Verbatim  # The session's HEAD afterwards.
    message: Verbatim = ""
    files: list[Verbatim] = []  # The files that conflict.
    handed_back: bool = False


class Sync(Request[Synced]):
    session: SessionRef
    environment: Environment
    hand_back: bool = False


class Head(Message):
    """A session's last commit, which has been copied to the person's repository for `gr pr`."""

    session: Session
    commit: Verbatim
    # The branch that the session was created with, even if its agent has checked out another.
    branch: Verbatim
    base: Verbatim
    subjects: list[Verbatim]  # Oldest first.
    body: Verbatim  # The body of the commit's message, if there is exactly one commit.
    remote: Verbatim | None = None  # The remote that the branch is pushed to.
    base_remote: Verbatim | None = None


class GetHead(Request[Head]):
    session: SessionRef


class Prune(Request[Sessions]):
    environment: Environment
    dry_run: bool = False


class ComparedSession(msgspec.Struct):
    """One session's column in `gr compare`."""

    name: Verbatim
    agent: Verbatim
    model: Verbatim | None
    state: Verbatim
    files: list[FileChange]
    check: Literal["passed", "failed"] | None
    seconds: float | None  # How long the agent has spent working.
    cost_usd: float | None


class Comparison(Message):
    sessions: list[ComparedSession]


class Compare(Request[Comparison]):
    names: list[SessionRef]  # The names of sessions or of fan-outs.
    environment: Environment
    check: bool = True
