"""The places at which something can plug into the turn loop."""

import asyncio
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple, TypeVar

from gr.agent.history.entries import Call, Prompt
from gr.agent.permissions.policy import Access, Verdict
from gr.agent.tools.base import Bench, Offer, Output, Proposal, Tool
from gr.agent.tools.schemas import offer
from protocol.errors import GraithError


class Review(NamedTuple):
    call: Call  # Which may have other arguments now.
    access: Access
    verdict: Verdict | None = None  # It cannot allow what the policy denies.


class Extension:
    """It lasts for the whole run, which can hold several conversations. Making one must be quick."""

    tools: ClassVar[Sequence[type[Tool]]] = ()
    follows_subagents: ClassVar[bool] = False  # It sees their calls too.

    def offers(self) -> list[Offer]:
        return [*map(offer, self.tools)]

    def briefing(self) -> str:
        """For the system prompt. Each change of it costs the provider's cache."""
        return ""

    def footer(self) -> str:
        """A word or two to show below the prompt."""
        return ""

    def start(self) -> None:
        """Called once, on the event loop, to begin what the first turn would otherwise wait for."""

    async def before_turn(self, bench: Bench) -> None:
        """The conversation does not have the turn's prompts yet."""

    async def on_prompt(self, bench: Bench, prompt: Prompt) -> str:
        """A note for the model, to follow what the person typed. It raises to refuse the prompt."""
        return ""

    async def before_step(self, bench: Bench) -> None:
        """Before each request to the model. It raises to fail the turn."""

    async def before_call(self, bench: Bench, review: Review) -> Review:
        return review

    async def before_asking(self, bench: Bench, proposal: Proposal) -> None:
        pass

    async def after_call(self, bench: Bench, call: Call, output: Output) -> None:
        """For a call that was run, even if it failed. It may add to the output."""

    async def before_compaction(self, bench: Bench, asked: bool) -> None:
        pass

    async def after_compaction(self, bench: Bench) -> None:
        pass

    async def before_stop(self, bench: Bench, answer: str) -> str:
        """Why the model must go on, if it must. It raises to fail the turn."""
        return ""

    async def close(self) -> None:
        pass


_Kind = TypeVar("_Kind")


class Extensions:
    """In the order in which they are asked."""

    def __init__(self, members: Sequence[Extension] = ()) -> None:
        self._members = members

    def __iter__(self) -> Iterator[Extension]:
        return iter(self._members)

    def __getitem__(self, kind: type[_Kind]) -> _Kind:
        if found := self.of_type(kind):
            return found[0]
        raise GraithError("bare", "--bare leaves that out")

    def of_type(self, kind: type[_Kind]) -> list[_Kind]:
        return [each for each in self._members if isinstance(each, kind)]

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self))
