"""Asking about sandboxes."""

from typing import Annotated, Any, Literal

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.sessions import Environment

Operation = Literal["read", "write", "readwrite"]


class Subject(msgspec.Struct):
    """A session, or else one that would be created in `cwd`. With no agent, only `[sandbox]` counts."""

    cwd: str
    agent: str | None = None
    session: str | None = None


class Verdict(Message):
    status: str  # "allowed" or "denied"
    reason: str
    policy_source: str | None = None
    granted_path: str | None = None


class AskSandbox(Request[Verdict], kw_only=True):
    """Of a path, or else of a host."""

    subject: Subject
    environment: Environment
    path: str | None = None
    op: Operation = "read"
    host: str = ""
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)] = 443


class Profile(Message):
    content: Any  # For nono its profile, and for safehouse the command line.


class GetProfile(Request[Profile]):
    subject: Subject
    environment: Environment
    backend: Literal["nono", "safehouse"] | None = None


class ShellCommand(Message):
    argv: list[str]
    variables: dict[bytes, bytes]


class GetShell(Request[ShellCommand]):
    """How to run the person's shell in a session's tree, and in its sandbox if it has one."""

    session: str
    environment: Environment


class SandboxOffer(Message):
    config_path: str | None  # None if there is nothing to offer.


class GetSandboxOffer(Request[SandboxOffer]):
    agent: str | None
    environment: Environment


class AnswerSandboxOffer(Request[Done]):
    accept: bool


class ShellTerms(msgspec.Struct, frozen=True):
    """For the built-in agent's commands. It is the argument of `python -m graithd.sandbox.shell`."""

    writes: bool
    network: bool
    workspace: tuple[str, ...]
    write_dirs: tuple[str, ...]
    frozen: tuple[str, ...]  # Read-only, even in a folder that is not.
    hidden: tuple[str, ...]  # Besides the person's credentials and graith's state.
    unset: tuple[str, ...]  # Variables.


class ShellWrapper(msgspec.Struct):
    """What that program prints. Or it fails, and its last line on standard error says why."""

    argv: list[str]  # To put before a command.
    writable: list[str]
    warnings: list[str]
