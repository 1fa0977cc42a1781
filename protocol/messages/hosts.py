"""Messages that are used only between machines: the ssh greeting, choosing a host, and `gr fetch`."""

from typing import Annotated

import msgspec

from protocol.messages import Message, Request
from protocol.messages.fields import LocalPath, Name, SessionRef, Verbatim
from protocol.messages.sessions import Environment, Session

# `gr daemon stdio` prints this marker and a `Greeting` on one line. Any earlier output is the login shell's.
GREETING = b"\0graith stdio "


class Greeting(msgspec.Struct):
    home: str
    running: bool  # Whether the host's daemon is running. Frames follow only if it is.
    time: float = 0  # The time on the host's clock, which also stamps its events.


class Machine(Message):
    free_bytes: int
    has_folder: bool


class GetMachine(Request[Machine]):
    folder: LocalPath | None = None


class Snapshot(Message):
    """A commit that holds all of a session's files, and whose first parent is the session's HEAD."""

    session: Session
    commit: Annotated[Verbatim, msgspec.Meta(pattern=r"^[0-9a-f]{40,64}$")]
    store: Verbatim = ""  # The git object folder that holds the commit. It lasts until the connection closes.


class TakeSnapshot(Request[Snapshot]):
    session: SessionRef


class Fetched(Message):
    session: Session
    changed: bool


class Fetch(Request[Fetched], kw_only=True):
    """Copy another host's session to this machine as a stopped session, or update an earlier copy."""

    snapshot: Snapshot
    name: Name | None
    repo: LocalPath
    git_variables: dict[Verbatim, Verbatim]  # The variables that let git reach the repository on that host.
    environment: Environment
