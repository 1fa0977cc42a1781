"""The types of a request to a model and of its answer, independent of any provider or library."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gr.agent.history.entries import ConversationMessage, ModelReply
from protocol.config.schema import Effort
from protocol.errors import GraithError


class ToolSchema(NamedTuple):
    name: str
    description: str
    parameters: dict[str, Any]


@dataclass
class ModelRequest:
    system: str
    messages: list[ConversationMessage]
    tools: list[ToolSchema] = field(default_factory=list)
    effort: Effort = ""
    cache: bool = True
    tokens: int = 0  # This estimate of the request's size is charged if the provider gives no count.
    # If true, the provider must search the web, and the reply ends with its sources.
    web_search: bool = False


class TokenUsage(NamedTuple):
    input: int
    output: int
    cache_read: int
    cache_write: int
    reasoning: int
    dollars: float | None  # This is at the list price, or None if that is not known.


class StreamListener(NamedTuple):
    """The callbacks that receive a response as it streams in."""

    text: Callable[[str], None]
    thinking: Callable[[str], None]
    used: Callable[[TokenUsage], None]  # This is also called for a response that fails or is interrupted.


class ModelAnswer(NamedTuple):
    reply: ModelReply
    at_limit: bool  # True if the reply was cut off at the model's limit on output.


class TransientError(GraithError):
    """A request has failed in a way that is worth retrying."""

    def __init__(self, message: str, retry_after: float | None = None) -> None:
        super().__init__("model_unavailable", message)
        self.retry_after = retry_after


class ContextOverflowError(GraithError):
    """A request is too large for the model's context window."""

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__("context_exhausted", message, hint)
