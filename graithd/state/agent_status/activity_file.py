"""What has been seen of an agent. It is kept beside the output, so that the next daemon knows it too."""

import contextlib
from pathlib import Path

import msgspec

from graithd.agents.ledger import Totals
from protocol.files import write_atomically
from protocol.messages.agents import Signal


class LaunchActivity(msgspec.Struct):
    """Of one launch."""

    launch: str = ""
    reports: dict[str, Signal] = {}  # OSC 7501, by id.
    signals: dict[str, Signal] = {}  # The others, by source.
    status: str = "unknown"
    tool: str = ""
    typed: bool = False  # There have been keys since the last Enter,
    typed_by_person: bool = False  # and some came from an attached terminal.
    in_turn: bool = False
    first_turn_at: float = 0
    foreground: int = 0  # The process group that sent `reports`.


class SessionActivity(msgspec.Struct):
    seen: LaunchActivity = msgspec.field(default_factory=LaunchActivity)
    since: float = 0
    unseen: bool = False
    # How many agents woke one another in a row, with no word from the person, to wake this one.
    wake_depth: int = 0
    mail_depth: int | None = None  # The same, for messages that it has not been told of.
    reported_seq: int = 0  # The last message that the person was told of in its place.
    worked: float = 0  # Seconds, up to `since`.
    known_conflicts: list[str] = []
    told_conflicts: list[str] = []
    spent: Totals | None = None


class ActivityFile:
    """Not synced: what a crash of the machine loses here is about agents that it has ended."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._saved = path.read_bytes()
            self.memory = msgspec.json.decode(self._saved, type=SessionActivity)
        except (OSError, msgspec.DecodeError):
            self.memory = SessionActivity()
            self._saved = msgspec.json.encode(self.memory)

    def save(self) -> None:
        if (content := msgspec.json.encode(self.memory)) != self._saved:
            with contextlib.suppress(OSError):
                write_atomically(self._path, content, sync=False)
                self._saved = content
