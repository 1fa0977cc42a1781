"""The entries of a conversation's transcript, each of which is stored as one line of JSON.

Transcripts that released versions wrote must stay readable, so fields can only be added, and no class here
can change its tag.
"""

from datetime import datetime
from typing import Any, Literal

import msgspec

from protocol.config.schema import Effort

FORMAT, VERSION = "graith-agent", 1

# These are the changes of state that a note from graith can announce to the model.
Announcement = Literal["plan_on", "plan_off", "goal_set", "goal_ended"]


def storable(text: str) -> str:
    """Return the text as valid Unicode: surrogate pairs are joined, and lone surrogates are replaced.

    A file's name need not be UTF-8, and a stream can deliver the halves of a surrogate pair separately.
    """
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


class _TaggedEntry(msgspec.Struct, omit_defaults=True):
    """The base class of a transcript's entries. Each subclass's tag is stored as the `type` of its line."""


class TranscriptHeader(_TaggedEntry, tag="start"):
    """The first line of a transcript."""

    format: str
    version: int
    at: datetime
    forked_from: str | None = None


class ConversationSetup(_TaggedEntry, tag="setup"):
    """The conversation's settings, written whenever one changes. They can never grant a permission."""

    folder: str = ""
    model: str = ""
    effort: Effort = ""
    planning: bool = False


class Image(msgspec.Struct):
    media_type: str
    data: bytes


class Prompt(_TaggedEntry, tag="prompt"):
    """A message to the model: the person's words, a note from graith, or other sessions' messages."""

    text: str
    typed: bool = True  # True if the person typed it.
    attached: str = ""
    images: list[Image] = []
    seen: dict[str, str] = {}  # This has the digest of each file that the prompt shows the model.
    announces: Announcement | None = None
    goal: str = ""  # The text of the goal, in a note that announces "goal_set".

    def __post_init__(self) -> None:
        self.text, self.attached, self.goal = map(storable, (self.text, self.attached, self.goal))


class ToolCall(msgspec.Struct):
    id: str
    tool: str
    arguments: str  # These are as the model wrote them, which may not be valid JSON.

    def __post_init__(self) -> None:
        self.arguments = storable(self.arguments)


class ModelReply(_TaggedEntry, tag="reply"):
    """One response of the model."""

    text: str = ""
    calls: list[ToolCall] = []
    context_tokens: int = 0  # The provider counted this many tokens in the request and the reply together.
    # This is pydantic-ai's form of the reply, with the signed reasoning that providers want back.
    native: Any = None

    def __post_init__(self) -> None:
        self.text = storable(self.text)


class ToolResult(_TaggedEntry, tag="result"):
    """The result of the tool call whose id is `call`."""

    call: str
    tool: str
    text: str
    failed: bool = False
    images: list[Image] = []
    seen: dict[str, str] = {}
    loaded_tools: list[str] = []  # The deferred tools that this call has loaded.

    def __post_init__(self) -> None:
        self.text = storable(self.text)


class CompactionSummary(_TaggedEntry, tag="summary"):
    """A summary that replaces all the messages before it, except for the last `kept` of them."""

    text: str
    kept: int = 0


class Spent(_TaggedEntry, tag="spent"):
    """A spending entry: the tokens, cost and time of one model request, or only time spent working.

    The daemon reads these from the transcript for `gr cost`.
    """

    id: str
    at: datetime
    model: str = ""
    input: int = 0  # This includes the tokens that were read from the cache and written to it.
    output: int = 0  # This includes the reasoning tokens.
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0
    dollars: float | None = None
    seconds: float = 0


class TodoItem(msgspec.Struct):
    content: str
    status: Literal["pending", "in_progress", "completed"] = "pending"


class TodoList(_TaggedEntry, tag="tasks"):
    tasks: list[TodoItem]


ConversationMessage = Prompt | ModelReply | ToolResult
TranscriptEntry = ConversationMessage | ConversationSetup | CompactionSummary | Spent | TodoList


def last_announcement(messages: list[ConversationMessage], *kinds: Announcement) -> Prompt | None:
    """Return the last message from graith that told the model of a change in `kinds`, such as "plan_on"."""
    notes = (each for each in reversed(messages) if isinstance(each, Prompt) and each.announces in kinds)
    return next(notes, None)
