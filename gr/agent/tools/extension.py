"""The `Extension` base class, whose methods are the points at which code can plug into the turn loop."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from gr.agent.history.entries import Prompt, ToolCall
from gr.agent.permissions.policy import Access, PermissionVerdict
from gr.agent.tools.base import ApprovalRequest, Tool, ToolContext, ToolOffer, ToolOutput
from gr.agent.tools.schemas import offer
from protocol.errors import GraithError


class CallReview(NamedTuple):
    """A tool call that the permission policy has yet to judge, as passed to `Extension.before_call`.

    An extension may rewrite the call's arguments, or give a verdict of its own.
    """

    call: ToolCall
    access: Access
    verdict: PermissionVerdict | None = (
        None  # This replaces the policy's verdict, unless the policy denies the call.
    )


class Extension:
    """An optional part of the agent, which can add tools and take part in each step of a turn.

    An extension lasts for the whole run, which can hold several conversations. Its constructor must be quick.
    """

    tools: ClassVar[Sequence[type[Tool]]] = ()
    follows_subagents: ClassVar[bool] = False  # If true, the extension also takes part in subagents' turns.

    def offers(self) -> list[ToolOffer]:
        """Return the tools to offer the model at present."""
        return [*map(offer, self.tools)]

    def system_prompt_text(self) -> str:
        """Return text to add to the system prompt. Each change of it invalidates the provider's cache."""
        return ""

    def footer(self) -> str:
        """Return a word or two of status to show below the interactive input box, or ""."""
        return ""

    def start(self) -> None:
        """Begin work that the first turn would otherwise wait for. This is called once, on the event loop."""

    async def before_turn(self, context: ToolContext) -> None:
        """Prepare for a turn, whose prompts have not been added to the conversation yet."""

    async def on_prompt(self, context: ToolContext, prompt: Prompt) -> str:
        """Return a note for the model to read after the prompt, if any. Raise to refuse the prompt."""
        return ""

    async def before_step(self, context: ToolContext) -> None:
        """Prepare for the next request to the model. Raise to fail the turn."""

    async def before_call(self, context: ToolContext, review: CallReview) -> CallReview:
        """Inspect a tool call before the policy judges it, and return the review, changed or not."""
        return review

    async def before_asking(self, context: ToolContext, request: ApprovalRequest) -> None:
        pass

    async def after_call(self, context: ToolContext, call: ToolCall, output: ToolOutput) -> None:
        """Inspect or add to the output of a call that has run, whether or not it failed."""

    async def before_compaction(self, context: ToolContext, asked: bool) -> None:
        pass

    async def after_compaction(self, context: ToolContext) -> None:
        pass

    async def before_stop(self, context: ToolContext, answer: str) -> str:
        """Return the reason why the model must keep working, or "" to let it stop. Raise to fail the turn."""
        return ""

    async def close(self) -> None:
        pass


_Kind = TypeVar("_Kind")


class Extensions:
    """The extensions of an agent, in the order in which the loop calls them."""

    def __init__(self, members: Sequence[Extension] = ()) -> None:
        self._members = members

    def __iter__(self) -> Iterator[Extension]:
        return iter(self._members)

    def __getitem__(self, kind: type[_Kind]) -> _Kind:
        if found := self.of_type(kind):
            return found[0]
        raise GraithError("bare", "--bare leaves that out", "start the agent without --bare to use it")

    def of_type(self, kind: type[_Kind]) -> list[_Kind]:
        return [each for each in self._members if isinstance(each, kind)]

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self))
