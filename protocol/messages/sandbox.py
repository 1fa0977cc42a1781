"""Messages that explain a sandbox, run a shell in one, or offer to turn sandboxing on."""

from typing import Annotated, Any, Literal

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.fields import LocalPath, SessionRef, Verbatim
from protocol.messages.sessions import Environment

FileOperation = Literal["read", "write", "readwrite"]


class SandboxSubject(msgspec.Struct):
    """Which sandbox a request asks about: that of `session`, or the one a new session in `cwd` would get.

    With neither a session nor an agent, only the config's `[sandbox]` table applies.
    """

    cwd: LocalPath
    agent: Verbatim | None = None
    session: SessionRef | None = None


class Verdict(Message):
    status: Verbatim  # "allowed" or "denied"
    reason: Verbatim
    policy_source: Verbatim | None = None
    granted_path: Verbatim | None = None


class AskSandbox(Request[Verdict], kw_only=True):
    """Ask whether the sandbox allows an operation on `path`, or else a connection to `host`."""

    subject: SandboxSubject
    environment: Environment
    path: LocalPath | None = None
    op: FileOperation = "read"
    host: Verbatim = ""
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)] = 443


class Profile(Message):
    content: Any  # The profile for nono, or the command line for safehouse.


class GetProfile(Request[Profile]):
    subject: SandboxSubject
    environment: Environment
    backend: Literal["nono", "safehouse"] | None = None


class ShellCommand(Message):
    argv: list[Verbatim]
    variables: dict[bytes, bytes]


class GetShell(Request[ShellCommand]):
    """Ask for the command that runs the person's shell in a session's worktree and sandbox."""

    session: SessionRef
    environment: Environment


class SandboxOffer(Message):
    config_path: Verbatim | None  # None if there is nothing to offer.


class GetSandboxOffer(Request[SandboxOffer]):
    agent: Verbatim | None
    environment: Environment


class AnswerSandboxOffer(Request[Done]):
    accept: bool


class ShellSandboxSettings(msgspec.Struct, frozen=True):
    """The sandbox settings for the built-in agent's shell commands.

    They are passed as the argument of `python -m graithd.sandbox.shell`.
    """

    writes: bool
    network: bool
    workspace: tuple[str, ...]
    write_dirs: tuple[str, ...]
    frozen: tuple[str, ...]  # Paths that are read-only even inside a writable folder.
    hidden: tuple[str, ...]  # Paths to hide, besides the person's credentials and graith's state.
    unset: tuple[str, ...]  # Environment variables to remove, even if `sandbox.allow_env` has them.
    config: str = ""  # The config file, if it is not the one in force.


class ShellWrapper(msgspec.Struct):
    """The output of `python -m graithd.sandbox.shell`, which says how to sandbox a command.

    If that program fails, the last line of its standard error gives the reason.
    """

    argv: list[str]  # The arguments to put before a command.
    writable: list[str]
    warnings: list[str]
    # These folders are granted entry by entry, so the wrapper is out of date once one of them changes.
    # Each has the time of its last change, in nanoseconds.
    split_folders: dict[str, int] = {}
