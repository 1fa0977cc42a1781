"""The file that stores what is known of an agent's activity, so that it survives a restart of the daemon."""

import contextlib
from pathlib import Path

import msgspec

from graithd.agents.activity import AgentStatus
from graithd.agents.ledger import SpendTotals
from protocol.files import write_atomically
from protocol.messages.agents import Signal


class LaunchActivity(msgspec.Struct):
    """An agent's status, and the evidence for that status, since its process was last started."""

    launch: str = ""
    reports: dict[str, Signal] = {}  # These are the OSC 7501 reports, by id.
    signals: dict[str, Signal] = {}  # These are the other signals, by source.
    status: AgentStatus = "unknown"
    tool: str = ""
    typed: bool = False  # Keys have been typed since the last Enter.
    typed_by_person: bool = False  # Some of those keys came from an attached terminal.
    in_turn: bool = False
    first_turn_at: float = 0
    foreground: int = 0  # This is the process group that sent `reports`, if the agent is a shell.


class SessionActivity(msgspec.Struct):
    """What the daemon tracks of a session's agent across restarts, such as working time and cost."""

    seen: LaunchActivity = msgspec.field(default_factory=LaunchActivity)
    since: float = 0  # The status last changed at this time.
    unseen: bool = False  # A turn or the agent has ended, and the user has not looked at the result.
    # This counts the agents that woke one another in a row, with no input from the user, to wake this one.
    wake_depth: int = 0
    # This is the `wake_depth` of the messages that the agent has not been told of yet, if there are any.
    mail_depth: int | None = None
    # This is the last message that the user was told of because the agent could not be.
    reported_seq: int = 0
    worked: float = 0  # This is the agent's working time in seconds, up to `since`.
    known_conflicts: list[str] = []
    told_conflicts: list[str] = []
    spent: SpendTotals | None = None
    spent_by_children: dict[str, float] = {}  # This holds the dollars of each descendant, by its id.


class ActivityFile:
    """The file that holds one `SessionActivity`. `save` writes it only if the content has changed.

    The file is not synced to disk. A crash of the machine ends the agents, so little of value is lost.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._saved = path.read_bytes()
            self.memory = msgspec.json.decode(self._saved, type=SessionActivity)
        except (OSError, msgspec.DecodeError, UnicodeDecodeError):
            self.memory = SessionActivity()
            self._saved = msgspec.json.encode(self.memory)

    def save(self) -> None:
        if (content := msgspec.json.encode(self.memory)) != self._saved:
            with contextlib.suppress(OSError):
                write_atomically(self._path, content, sync=False, sole_writer=True)
                self._saved = content
