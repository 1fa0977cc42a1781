"""Sessions, and the operations on them. A request names a session by its name or id."""

import os
from datetime import datetime
from typing import Annotated, Literal

import msgspec

from protocol.messages import Done, Message, Request

MAX_PROMPT = 100_000  # A prompt is one argument, and Linux allows those 128 KiB.
MAX_ORDER = 100_000  # And as much for a variable.

Cells = Annotated[int, msgspec.Meta(ge=0, le=65535)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e10)]
Dollars = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
Channel = Annotated[int, msgspec.Meta(ge=0, le=255)]
Rgb = tuple[Channel, Channel, Channel]
SetupStatus = Literal["running", "passed", "failed"]


class Check(msgspec.Struct):
    status: str  # "passed" or "failed"
    commit: str  # The session's commit that was checked, together with its base.
    at: datetime


class Session(Message, kw_only=True):
    id: str
    name: str
    agent: str
    model: str | None = None
    repo_path: str | None = None
    repo_name: str | None = None
    worktree_path: str
    branch: str | None = None
    base_branch: str | None = None
    parent_id: str | None = None
    pid: int | None = None
    status: str
    agent_status: str = "unknown"
    exit_code: int | None = None
    # None while it is not known. The daemon then leaves it out, since version 1 of the wire has no null here.
    dirty: bool | msgspec.UnsetType | None = None
    unpushed_count: int = 0
    unsaved: list[str] = []  # Its stashes, tags, other branches and submodule commits, in phrases.
    sandboxed: bool = False
    summary_text: str | None = None
    summary_faded: bool = False
    unread: int = 0
    created_at: datetime
    last_output_at: datetime | None = None
    workspace: str = "worktree"  # or "in_place", "shared", "scratch"
    worktree_missing: bool = False
    git_error: str | None = None  # Why `dirty` and `unpushed_count` are not known.
    diverged: bool = False  # Its clone's branch cannot be brought to the repository, which has other commits.
    conflicts: list[str] = []  # The sessions that its work collides with, and its base if it does with that.
    check: Check | None = None  # The latest.
    check_outdated: bool = False  # It has committed since that check.
    queue: str | None = None  # "queued" or "checking", while it is in the merge queue.
    merged: bool = False  # It has made commits, and its base has all of its work.
    port: int | None = None  # The first of its ten.
    group: str | None = None
    subfolder: str | None = None  # Where below `worktree_path` its agent starts.
    setup: SetupStatus | None = None
    setup_log: str | None = None
    attached: int = 0
    state_since: datetime | None = None
    unseen: bool = False  # It finished a turn, or exited, and nobody has been attached since.
    asleep: bool = False  # It was stopped for being idle. Attaching, typing or a message resumes it.
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    budget_usd: float | None = None
    deleted_at: datetime | None = None
    purge_at: datetime | None = None
    host: str | None = None  # The client sets it, for a session of another machine.

    @property
    def state(self) -> str:
        """The most telling word for what the session is doing."""
        if self.deleted_at:
            return "deleted"
        if self.status == "running" and self.agent_status != "unknown":
            return self.agent_status
        return "asleep" if self.asleep else self.status

    @property
    def needs_attention(self) -> bool:
        if self.state in ("stopped", "asleep"):
            return self.unseen or self.dirty is not False or self.unpushed_count > 0 or bool(self.unsaved)
        return self.state not in ("creating", "running", "active", "deleted", "unreachable")


class Sessions(Message):
    sessions: list[Session]


class Colors(msgspec.Struct):
    """The colours of the person's terminal, as far as it told them."""

    foreground: Rgb | None = None
    background: Rgb | None = None
    palette: dict[Channel, Rgb] = {}


class Environment(msgspec.Struct):
    """What an agent inherits from the client that starts it."""

    variables: dict[bytes, bytes] = {}  # Bytes, since an environment need not be UTF-8.
    umask: int = 0o022
    open_files: int = 1024

    @classmethod
    def current(cls) -> "Environment":
        umask = os.umask(0)
        os.umask(umask)
        return cls(dict(os.environb), umask, os.sysconf("SC_OPEN_MAX"))

    def decoded(self) -> dict[str, str]:
        return {os.fsdecode(name): os.fsdecode(value) for name, value in self.variables.items()}


class Create(Request[Session], kw_only=True):
    name: str
    environment: Environment
    repo: str | None = None  # Any folder in the repository; None for no repository.
    agent: str | None = None
    base: str | None = None
    in_place: bool = False
    allow_concurrent: bool = False
    share_worktree: str | None = None
    prompt: str | None = None
    model: str | None = None
    cols: Cells = 0
    rows: Cells = 0
    colors: Colors | None = None
    budget: Dollars | None = None
    branch: str | None = None  # An existing one, to go on with.
    pull_request: Annotated[int, msgspec.Meta(ge=1, le=1 << 31)] | None = None
    group: str | None = None  # Its sessions are rival attempts at one task.
    order: str | None = None  # The daemon does not read it, and gives it to the agent at each launch.
    wait_for_setup: bool = True  # If not, the session may still be `creating` in the reply.


class CancelCreate(Request[Sessions]):
    """Undo the caller's `Create` or `Fork`. A session that has its files already stays, and is returned."""

    name: str


class RunSetup(Request[Session]):
    session: str
    environment: Environment


class Fork(Request[Session], kw_only=True):
    """A new session with the files and the conversation of `session`."""

    session: str
    name: str
    environment: Environment
    prompt: str | None = None
    cols: Cells = 0
    rows: Cells = 0
    colors: Colors | None = None


class ListSessions(Request[Sessions]):
    deleted: bool = False
    fresh: bool = True  # Wait a moment for git, rather than give the last known `dirty` and `unpushed_count`.


class GetSession(Request[Session]):
    """With no `session`: the one whose tree holds `cwd`, or else the caller's own."""

    session: str | None = None
    cwd: str | None = None


class Stop(Request[Sessions]):
    session: str
    children: bool = False


class Restart(Request[Session]):
    session: str
    environment: Environment
    only_if_stopped: bool = False


class RestartInterrupted(Request[Sessions]):
    """Bring back what was running when the daemon was stopped, or the machine went down."""

    environment: Environment


class Delete(Request[Sessions]):
    session: str
    children: bool = False


class Restore(Request[Session]):
    session: str
    name: str | None = None


class Purge(Request[Sessions]):
    sessions: list[str]


class FollowMoves(Request[Done]):
    """Follow sessions whose worktrees have moved, or whose repository is now the one that holds `repo`."""

    ids: list[str]
    repo: str | None = None


class Rename(Request[Session]):
    session: str
    name: str


class SetSummary(Request[Session]):
    session: str
    text: str | None
    ttl: Seconds | None = None


class Watch(Request[Done]):
    """Subscribe to `SessionsChanged`. The first event holds every session."""


class SessionsChanged(Message):
    sessions: list[Session]
    removed: list[str] = []
