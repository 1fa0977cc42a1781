"""One request to a model, in terms that no provider or library owns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gr.agent.history.entries import Message, Reply
from protocol.config.schema import Effort
from protocol.errors import GraithError


class ToolSchema(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass
class Request:
    system: str
    messages: list[Message]
    tools: list[ToolSchema] = field(default_factory=list)
    effort: Effort = ""
    cache: bool = True
    tokens: int = 0  # A guess at its size, to charge where the provider gives no count.
    web_search: bool = False  # The provider has to search, and the reply ends with its sources.


class Usage(NamedTuple):
    input: int
    output: int
    cache_read: int
    cache_write: int
    reasoning: int
    dollars: float | None  # At the list price, where that is known.


class Listener(NamedTuple):
    text: Callable[[str], None]
    thinking: Callable[[str], None]
    used: Callable[[Usage], None]  # Also of a response that failed or was interrupted.


class Answer(NamedTuple):
    reply: Reply
    at_limit: bool  # It ends because the model may write no more at once.


class Transient(GraithError):
    """The same request may well work in a moment."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__("model_unavailable", message)
        self.retry_after = retry_after


class Overflow(GraithError):
    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__("context_exhausted", message, hint)
