"""The lines of a transcript. Released files have to stay readable, so fields can only be added."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from protocol.config.schema import Effort

FORMAT, VERSION = "graith-agent", 1

# A change of state that a note tells the model of.
Announcement = Literal["plan_on", "plan_off", "goal_set", "goal_ended"]


def storable(text: str) -> str:
    """A file's name need not be UTF-8, and a stream can bring the halves of a surrogate pair one by one."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _Line(msgspec.Struct, tag=str.lower, omit_defaults=True):
    pass


class Start(_Line):
    format: str
    version: int
    at: datetime
    forked_from: str | None = None


class Setup(_Line):
    """Written when one of these changes. It can never grant anything."""

    folder: str = ""
    model: str = ""
    effort: Effort = ""
    planning: bool = False


class Image(msgspec.Struct):
    media_type: str
    data: bytes


class Prompt(_Line):
    text: str
    typed: bool = True  # By the person. Otherwise it is a note of graith's, or a message.
    attached: str = ""
    images: list[Image] = []
    seen: dict[str, str] = {}  # The digest of each file that it shows to the model.
    announces: Announcement | None = None
    goal: str = ""  # The text of the goal, in a note that announces "goal_set".

    def __post_init__(self) -> None:
        self.text, self.attached, self.goal = map(storable, (self.text, self.attached, self.goal))


class Call(msgspec.Struct):
    id: str
    tool: str
    arguments: str  # As the model wrote them, which may not be JSON.

    def __post_init__(self) -> None:
        self.arguments = storable(self.arguments)


class Reply(_Line):
    text: str = ""
    calls: list[Call] = []
    context_tokens: int = 0  # Of its request and itself, as the provider counted them.
    native: Any = None  # pydantic-ai's form of it, with the signed reasoning that providers want back.

    def __post_init__(self) -> None:
        self.text = storable(self.text)


class Result(_Line):
    call: str
    tool: str
    text: str
    failed: bool = False
    images: list[Image] = []
    seen: dict[str, str] = {}
    loaded_tools: list[str] = []  # The deferred tools that this call has loaded.

    def __post_init__(self) -> None:
        self.text = storable(self.text)


class Summary(_Line):
    """Stands in for all the messages before it, but for the last `kept`."""

    text: str
    kept: int = 0


class Spent(_Line):
    """A request to the model, or with no `model` only time. The daemon reads these for `gr cost`."""

    id: str
    at: datetime
    model: str = ""
    input: int = 0  # With what was read from the cache, and written to it.
    output: int = 0  # With reasoning.
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    dollars: float | None = None
    seconds: float = 0


class Task(msgspec.Struct):
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class Tasks(_Line):
    tasks: list[Task]


Message = Prompt | Reply | Result
Entry = Message | Setup | Summary | Spent | Tasks


def last_announcement(messages: list[Message], *kinds: Announcement) -> Prompt | None:
    """Return the latest of the notes that announce one of `kinds`, if there is one."""
    notes = (each for each in reversed(messages) if isinstance(each, Prompt) and each.announces in kinds)
    return next(notes, None)
