"""Defines the record that state.json holds for each session. The field names are the stored format."""

from datetime import UTC, datetime
from typing import Literal, TypedDict

import msgspec

from graithd.agents.adapter import SavedConversation
from graithd.sandbox.settings import SandboxSettings
from graithd.workspaces.workspace import Workspace
from protocol.messages.sandbox import Allowance
from protocol.messages.sessions import SandboxLevel, SetupStatus

SessionStatus = Literal["creating", "running", "stopped", "errored"]
UnfinishedOperation = Literal["delete", "restore", "purge"]


def now() -> datetime:
    return datetime.now(UTC)


class LaunchRecord(msgspec.Struct, frozen=True):
    """The latest start of a session's agent. It is stored before the process exists."""

    id: str
    token_hash: str = ""  # This is emptied when the agent ends, which revokes its token.
    pid: int | None = None
    started: float = 0
    sandbox_level: SandboxLevel | None = None  # This is None with no sandbox, and in an earlier release.


class Summary(msgspec.Struct, frozen=True):
    """The line of text that `gr status` has set for a session."""

    text: str
    expires_at: float


class Origin(msgspec.Struct, frozen=True):
    """The remote session that `gr fetch` copied this one from, and what the last fetch brought."""

    session: str
    head: str
    # This is the digest of the fetched manifest. If `copy` is empty, it is a git tree's id instead.
    tree: str
    # This is the digest of the local manifest just after the fetch. It can differ from `tree`, because git
    # may ignore other files on this machine.
    copy: str = ""


class LastCheck(msgspec.Struct, frozen=True):
    """The result of the latest run of the repository's `check` on a session's work."""

    status: Literal["passed", "failed"]
    commit: str  # The session's HEAD, or a commit of its uncommitted files on top of that.
    head: str
    at: datetime


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """Everything about a session that outlasts the daemon."""

    id: str
    name: str
    agent: str
    agent_session_id: str
    transcript: str | None = None  # The file in which the agent keeps its conversation.
    # This is the conversation to fork. It is kept until the agent has saved a copy of its own.
    fork_source: SavedConversation | None = None
    # This is when the conversation was last forked. Anything older in it came from the source.
    forked_at: datetime | None = None
    model: str | None = None
    budget: float | None = None
    parent_id: str | None = None
    workspace: Workspace
    # This is the sandbox of the latest launch. Whether a session has one is fixed when it is created.
    sandbox: SandboxSettings | None = None
    sandbox_obstacle: str = ""  # This is why the session was created with no sandbox, though it was due one.
    allowances: list[Allowance] = []  # These come from `gr sandbox allow --session`. A fork has none.
    unattended: bool = False  # The agent's own permission prompts are off.
    port: int | None = None
    tmp: str | None = None  # The `TMPDIR` of the latest launch. The first release did not store it.
    has_own_tmp: bool = False  # The session does not share its repository's temporary folder.
    group: str | None = None
    # This holds a worker's instructions: see `Create.order`. A fork does not inherit them.
    order: str | None = None
    # This holds the session's HEAD at its last `gr merge`, and the base's commit after that merge.
    merged: tuple[str, str] | None = None
    # These are the base's commits before and after each of the session's merges, where they are known.
    landed: list[tuple[str, str]] | None = None
    check: LastCheck | None = None
    origin: Origin | None = None
    # Once this is set, a crash no longer undoes the create, since a setup can take a long time.
    began_setup: bool = False
    setup: SetupStatus | None = None
    first_prompt: str = ""  # This is kept until the agent has started with it.
    prompt_to_type: str = ""  # A first prompt to type, since the agent would ignore it as an argument.
    allow_concurrent: bool = False
    created_at: datetime
    status: SessionStatus = "creating"
    exit_code: int | None = None
    launch: LaunchRecord | None = None
    interrupted: bool = False  # The agent was running until the daemon or the machine went down.
    asleep: bool = False  # The agent was stopped for being idle.
    summary: Summary | None = None
    deleted_at: datetime | None = None
    # This is stored before the operation begins, so that the next daemon finishes it after a crash.
    unfinished: UnfinishedOperation | None = None

    @property
    def conversation(self) -> SavedConversation:
        return SavedConversation(self.agent_session_id, self.transcript)


class RecordChanges(TypedDict, total=False):
    """The fields of a `Record` that can change once it is stored."""

    name: str
    agent_session_id: str
    transcript: str | None
    fork_source: SavedConversation | None
    forked_at: datetime | None
    budget: float | None
    workspace: Workspace
    sandbox: SandboxSettings | None
    allowances: list[Allowance]
    port: int | None
    tmp: str | None
    merged: tuple[str, str] | None
    landed: list[tuple[str, str]] | None
    check: LastCheck | None
    origin: Origin | None
    began_setup: bool
    setup: SetupStatus | None
    first_prompt: str
    prompt_to_type: str
    status: SessionStatus
    exit_code: int | None
    launch: LaunchRecord | None
    interrupted: bool
    asleep: bool
    summary: Summary | None
    deleted_at: datetime | None
    unfinished: UnfinishedOperation | None
