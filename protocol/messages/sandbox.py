"""Messages that explain or widen a sandbox, or run a shell in one."""

from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.fields import LocalPath, SessionRef, Verbatim
from protocol.messages.sessions import Environment

FileOperation = Literal["read", "write", "readwrite"]
AllowanceKind = Literal["read", "write", "host"]
AllowanceScope = Literal["config", "repo", "session"]

CONFIG_KEYS: dict[AllowanceKind, str] = {
    "read": "sandbox.read_dirs",
    "write": "sandbox.write_dirs",
    "host": "sandbox.network.allow_domains",
}
SANDBOX_INSTRUCTION = (
    "You are in a sandbox whose `~` and /tmp may be its own, so save files for the person in your working"
    " folder, and if a path or host that you need is missing or refused, run"
    " `gr sandbox why --path PATH [--op write]` or `gr sandbox why --host HOST`, and ask the person to run"
    " the command that it prints."
)


class SandboxSubject(msgspec.Struct):
    """The sandbox that a request asks about: that of `session`, or of a new session in `cwd`.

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
    # A denial has one of these: the command that would allow it, or the reason why nothing can.
    remedy: Verbatim | None = None
    obstacle: Verbatim | None = None


class AskSandbox(Request[Verdict], kw_only=True):
    """Ask whether the sandbox allows an operation on `path`, or else a connection to `host`."""

    subject: SandboxSubject
    environment: Environment
    path: LocalPath | None = None
    op: FileOperation = "read"
    host: Verbatim = ""
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)] = 443


class Allowance(msgspec.Struct, frozen=True):
    """One thing that the person has let a sandbox do: read a path, write a path, or reach a host."""

    kind: AllowanceKind
    target: Verbatim  # A real path, or a host.
    alias: Verbatim = ""  # The person's own name for the path, if that passes through a symlink.


class ScopedAllowance(Message):
    kind: AllowanceKind
    target: Verbatim
    scope: AllowanceScope
    owner: Verbatim  # The session's name, the repository's path, or the config's key.


class HostRefusal(msgspec.Struct):
    """A host that a session tried to reach, and that its sandbox still refuses."""

    session: Verbatim
    host: Verbatim
    port: int
    times: int
    last_at: datetime


class SandboxFile(msgspec.Struct):
    """A file or a folder that an agent has saved in its sandbox's own `~` or `/tmp`."""

    session: Verbatim
    inside: Verbatim  # The path that the agent knows it by.
    path: Verbatim


class Allowances(Message):
    allowed: list[ScopedAllowance]
    refused_hosts: list[HostRefusal] = []
    saved_files: list[SandboxFile] = []


class ListAllowances(Request[Allowances]):
    session: SessionRef | None = None


class Allow(Request[ScopedAllowance], kw_only=True):
    """Check an allowance, and store it for `session` or the repository at `cwd`.

    With the scope `config` it is only checked, since the client edits that file.
    """

    allowance: Allowance
    scope: AllowanceScope
    subject: SandboxSubject
    environment: Environment


class Revoke(Request[Allowances], kw_only=True):
    """Remove what is stored for a path or host in one scope, or in all. The client edits the config file."""

    target: Verbatim
    scope: AllowanceScope | None
    subject: SandboxSubject
    environment: Environment


class AppliedAllowances(Message):
    restarted: list[Verbatim]
    waiting: dict[Verbatim, Verbatim]  # This has the reason why each of these sessions was not restarted.


class ApplyAllowances(Request[AppliedAllowances]):
    """Restart each idle session whose access to a path or host is no longer what it should have."""

    target: Verbatim
    environment: Environment
    restart: bool = True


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
    config_path: Verbatim | None  # This is always None, which means that there is nothing to offer.


class GetSandboxOffer(Request[SandboxOffer]):
    """Ask whether to offer a sandbox. The first release's `gr new` sends this, and fails without a reply."""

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
