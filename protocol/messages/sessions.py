"""Messages that describe sessions and operate on them. A request names a session by its name or id."""

import os
from datetime import datetime
from typing import Annotated, Literal

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.fields import HostName, LocalPath, Name, RoutedId, SessionLabel, SessionRef, Verbatim

MAX_PROMPT = 100_000  # A prompt is passed as one argument, which Linux limits to 128 KiB.
MAX_WORKER_SPEC_BYTES = (
    100_000  # `Create.order` is passed as one environment variable, which has the same limit.
)

Cells = Annotated[int, msgspec.Meta(ge=0, le=65535)]
Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e10)]
Dollars = Annotated[float, msgspec.Meta(gt=0, le=1e9)]
ColorChannel = Annotated[int, msgspec.Meta(ge=0, le=255)]
Rgb = tuple[ColorChannel, ColorChannel, ColorChannel]
SetupStatus = Literal["running", "passed", "failed"]


class LatestCheck(msgspec.Struct):
    """The result of running the repository's check on a session."""

    status: Verbatim  # "passed" or "failed"
    commit: Verbatim  # The session's commit that was checked, together with its base.
    at: datetime


SandboxLevel = Literal["full", "partial", "none"]


class Session(Message, kw_only=True):
    """A session as clients see it, and as `gr list --json` prints it."""

    id: RoutedId
    name: SessionLabel
    agent: Verbatim
    model: Verbatim | None = None
    repo_path: Verbatim | None = None
    repo_name: Verbatim | None = None
    worktree_path: Verbatim
    branch: Verbatim | None = None
    base_branch: Verbatim | None = None
    parent_id: RoutedId | None = None
    pid: int | None = None
    status: Verbatim
    agent_status: Verbatim = "unknown"
    exit_code: int | None = None
    # Whether there is uncommitted work, or None while that is unknown. The daemon then omits the field,
    # because version 1 of the protocol does not allow null here.
    dirty: bool | msgspec.UnsetType | None = None
    unpushed_count: int = 0
    # Phrases that describe its stashes, tags, other branches and submodule commits.
    unsaved: list[Verbatim] = []
    sandboxed: bool = False
    # The sandbox that its latest launch got, which is `partial` if something is left open.
    sandbox_level: SandboxLevel = "none"
    # Why it has no sandbox. This is None for a shell, and if the sandbox is off for every agent.
    no_sandbox_reason: Verbatim | None = None
    summary_text: Verbatim | None = None
    summary_faded: bool = False
    unread: int = 0
    created_at: datetime
    last_output_at: datetime | None = None
    workspace: Verbatim = "worktree"  # "worktree", "in_place", "shared" or "scratch"
    worktree_missing: bool = False
    git_error: Verbatim | None = None  # Why `dirty` and `unpushed_count` are not known.
    # The branch has other commits in the repository than in the session's clone, so it cannot be synced.
    diverged: bool = False
    diverged_reason: Verbatim | None = None  # The cause of `diverged`, and the way on.
    # The sessions that its work conflicts with, and its base if that conflicts too.
    conflicts: list[Verbatim] = []
    check: LatestCheck | None = None  # The latest check.
    check_outdated: bool = False  # The session has committed since that check.
    queue: Verbatim | None = None  # "queued" or "checking", while it is in the merge queue.
    merged: bool = False  # The session has made commits, and its base has all of its work.
    port: int | None = None  # The first of the ten ports that are reserved for it.
    group: Verbatim | None = None  # The name of the fan-out that started it.
    subfolder: Verbatim | None = None  # The folder within `worktree_path` where the agent starts.
    setup: SetupStatus | None = None
    setup_log: Verbatim | None = None
    attached: int = 0
    state_since: datetime | None = None
    unseen: bool = False  # The agent finished a turn or exited, and nobody has attached since.
    asleep: bool = False  # The session was stopped for being idle. Attaching, typing or a message resumes it.
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None
    budget_usd: float | None = None
    deleted_at: datetime | None = None
    purge_at: datetime | None = None
    host: HostName | None = None  # The client sets this for a session on another host.

    @property
    def state(self) -> str:
        """The one word that `gr list` shows for what the session is doing."""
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
    """The colours of the person's terminal, as far as the terminal reported them."""

    foreground: Rgb | None = None
    background: Rgb | None = None
    palette: dict[ColorChannel, Rgb] = {}


class Environment(msgspec.Struct):
    """The variables, umask and open file limit that an agent inherits from the client that starts it."""

    variables: dict[bytes, bytes] = {}  # These are bytes because an environment need not be UTF-8.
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
    name: Name
    environment: Environment
    repo: LocalPath | None = None  # Any folder in the repository; None for no repository.
    agent: Verbatim | None = None
    base: Name | None = None
    in_place: bool = False
    allow_concurrent: bool = False
    share_worktree: SessionRef | None = None
    prompt: Verbatim | None = None
    model: Verbatim | None = None
    cols: Cells = 0
    rows: Cells = 0
    colors: Colors | None = None
    budget: Dollars | None = None
    branch: Verbatim | None = None  # An existing branch to continue on.
    pull_request: Annotated[int, msgspec.Meta(ge=1, le=1 << 31)] | None = None
    group: Name | None = None  # The name of the fan-out: a set of sessions that attempt the same task.
    # A worker's instructions, which the daemon passes unread to the agent at each launch.
    order: Verbatim | None = None
    wait_for_setup: bool = True  # If false, the session may still be `creating` in the reply.
    trusts_work: bool = False  # The person lets an unconfined setup run a sandboxed session's unmerged work.
    unattended: bool = False  # Turn the agent's own permission prompts off.


class CancelCreate(Request[Sessions]):
    """Cancel the `Create` or `Fork` of the session `name` that the caller began.

    If the session already has its files, it is kept, and the reply holds it.
    """

    name: Name


class RunSetup(Request[Session]):
    session: SessionRef
    environment: Environment


class Fork(Request[Session], kw_only=True):
    """Start a new session with a copy of the files and the conversation of `session`."""

    session: SessionRef
    name: Name
    environment: Environment
    prompt: Verbatim | None = None
    cols: Cells = 0
    rows: Cells = 0
    colors: Colors | None = None
    trusts_work: bool = False  # As in `Create`.


class ListSessions(Request[Sessions]):
    deleted: bool = False
    # Wait briefly for git, rather than return the last known `dirty` and `unpushed_count`.
    fresh: bool = True


class GetSession(Request[Session]):
    """Look up `session`, or else the session whose worktree holds `cwd`, or else the caller's own."""

    session: SessionRef | None = None
    cwd: LocalPath | None = None


class Stop(Request[Sessions]):
    session: SessionRef
    children: bool = False


class Restart(Request[Session]):
    session: SessionRef
    environment: Environment
    only_if_stopped: bool = False


class RestartInterrupted(Request[Sessions]):
    """Restart the sessions that were running when the daemon was stopped or the machine went down."""

    environment: Environment


class Delete(Request[Sessions]):
    session: SessionRef
    children: bool = False


class Restore(Request[Session]):
    session: SessionRef
    name: Name | None = None


class Purge(Request[Sessions]):
    sessions: list[SessionRef]


class FollowMoves(Request[Done]):
    """Update the stored paths of sessions whose worktree or repository has been moved.

    If the repository moved, `repo` is a folder in its new place.
    """

    ids: list[SessionRef]
    repo: LocalPath | None = None


class Rename(Request[Session]):
    session: SessionRef
    name: Name


class SetSummary(Request[Session]):
    session: SessionRef
    text: Verbatim | None
    ttl: Seconds | None = None


class Watch(Request[Done]):
    """Subscribe to `SessionsChanged`. The first event holds every session."""


class SessionsChanged(Message):
    sessions: list[Session]
    removed: list[RoutedId] = []
