"""What one machine asks of another, beyond what it asks of its own daemon."""

from typing import Annotated

import msgspec

from protocol.messages import Message, Request
from protocol.messages.sessions import Environment, Session

# `gr daemon stdio` prints this and a `Greeting`, on one line. What came before was the login shell's.
GREETING = b"\0graith stdio "


class Greeting(msgspec.Struct):
    home: str
    running: bool  # Frames follow only if its daemon is.
    time: float = 0  # By its clock, which is also that of its events.


class Machine(Message):
    free_bytes: int
    has_folder: bool


class GetMachine(Request[Machine]):
    folder: str | None = None


class Snapshot(Message):
    """A commit with all of a session's files. Its first parent is that session's HEAD."""

    session: Session
    commit: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{40,64}$")]
    store: str = ""  # The folder of git objects that holds the commit, until the connection is closed.


class TakeSnapshot(Request[Snapshot]):
    session: str


class Fetched(Message):
    session: Session
    changed: bool


class Fetch(Request[Fetched], kw_only=True):
    """Make a stopped session with another host's snapshot, or bring the one that has it up to date."""

    snapshot: Snapshot
    name: str | None
    repo: str
    git_variables: dict[str, str]  # With which git reaches its repository on that host.
    environment: Environment
