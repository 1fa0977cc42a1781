"""Sessions' work: trusting a repository's commands, conflicts, diffs and merging."""

from typing import Literal

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.sessions import Environment, Session, Sessions

Method = Literal["merge", "squash", "rebase"]


class Trusted(Message):
    path: str
    trusted: bool
    text: str


class Trust(Request[Trusted]):
    """The `.graith.toml` of the repository that holds `folder`, as it is now. None only asks."""

    folder: str
    trusted: bool | None = True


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
    status: Literal["merged", "nothing", "conflict", "check_failed", "refused"]
    message: str = ""
    base: str | None = None
    commit: str | None = None  # Where the base is afterwards.
    files: list[str] = []  # In conflict.
    output: str = ""  # The end of what a failed check printed.
    handed_back: bool = False
    deleted: bool = False
    pushed: bool = False


class Merged(Message):
    results: list[MergeResult]


class Merge(Request[Merged], kw_only=True):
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
