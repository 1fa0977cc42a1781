"""What is stored about a session."""

from datetime import UTC, datetime
from typing import Literal, TypedDict

import msgspec

from graithd.agents.adapter import SavedConversation
from graithd.sandbox.settings import SandboxSettings
from graithd.workspaces.workspace import Workspace
from protocol.messages.sessions import SetupStatus

SessionStatus = Literal["creating", "running", "stopped", "errored"]
UnfinishedOperation = Literal["delete", "restore", "purge"]


def now() -> datetime:
    return datetime.now(UTC)


class LaunchRecord(msgspec.Struct, frozen=True):
    """The latest start of the agent. It is stored before the process exists."""

    id: str
    token_hash: str = ""  # Emptied when the agent ends.
    pid: int | None = None
    started: float = 0


class Summary(msgspec.Struct, frozen=True):
    text: str
    expires_at: float


class Origin(msgspec.Struct, frozen=True):
    """The session of another host that `gr fetch` made this one from, and what it last brought."""

    session: str
    head: str
    tree: str  # The digest of its manifest. With no `copy`, it is the id of a git tree of its files.
    copy: str = ""  # The digest of this session's manifest just afterwards. Other files may be ignored here.


class LastCheck(msgspec.Struct, frozen=True):
    status: Literal["passed", "failed"]
    commit: str  # The session's HEAD, or a commit of its uncommitted files on top of that.
    head: str
    at: datetime


class Record(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    name: str
    agent: str
    agent_session_id: str
    transcript: str | None = None  # Where the agent keeps that conversation.
    fork_source: SavedConversation | None = None  # Until the agent has saved a copy of its own.
    forked_at: datetime | None = None  # When the conversation was last copied. What is older is history.
    model: str | None = None
    budget: float | None = None
    parent_id: str | None = None
    workspace: Workspace
    sandbox: SandboxSettings | None = (
        None  # Of the latest launch. Whether it has one is fixed when it is created.
    )
    port: int | None = None
    tmp: str | None = None  # The `TMPDIR` of the latest launch. The first release did not store it.
    has_own_tmp: bool = False  # Its `TMPDIR` is not the one that its repository's sessions share.
    group: str | None = None
    order: str | None = None  # See `Create`. A fork does not get it.
    merged: tuple[str, str] | None = None  # Its HEAD when `gr merge` last took it, and the base's after.
    landed: list[tuple[str, str]] | None = None  # The base before and after each of its merges, where known.
    check: LastCheck | None = None
    origin: Origin | None = None
    began_setup: bool = False  # That can take long, so a crash from here on does not undo the create.
    setup: SetupStatus | None = None
    first_prompt: str = ""  # Kept until the agent has started with it.
    prompt_to_type: str = ""  # A first prompt that its agent would drop from the command line.
    allow_concurrent: bool = False
    created_at: datetime
    status: SessionStatus = "creating"
    exit_code: int | None = None
    launch: LaunchRecord | None = None
    interrupted: bool = False  # It was running until the daemon or the machine went down.
    asleep: bool = False  # It was stopped for being idle.
    summary: Summary | None = None
    deleted_at: datetime | None = None
    # Stored before such an operation begins, so that the next daemon finishes it after a crash.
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
