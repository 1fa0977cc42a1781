"""What a tool is, what it works with, and what it gives back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import msgspec
from msgspec import Meta

from gr.agent.budget import Meter
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import Image
from gr.agent.models.exchange import ToolSchema
from gr.agent.permissions.policy import Access, Policy, Scope
from gr.agent.permissions.rules import Rule
from gr.agent.tools.outputs import Outputs
from gr.agent.tools.processes import Jobs
from gr.agent.workspace import Workspace

if TYPE_CHECKING:
    from gr.agent.tools.extension import Extensions


def about(description: str) -> Meta:
    return Meta(description=description)


class Proposal(NamedTuple):
    tool: str
    subject: str
    diff: str
    rules: list[Rule]  # That an "always" would save.


class Decision(NamedTuple):
    scope: Scope | None  # None is a no.
    reason: str = ""


class Person(Protocol):
    async def approve(self, proposal: Proposal) -> Decision: ...

    async def answer(self, question: str, options: list[str], about: str = "") -> str:
        """One of the options, or words of their own. `about` is Markdown to show first."""


@dataclass
class Bench:
    workspace: Workspace
    policy: Policy
    conversation: Conversation
    person: Person | None
    meter: Meter
    extensions: "Extensions"
    outputs: Outputs = field(default_factory=Outputs)
    jobs: Jobs = field(default_factory=Jobs)


@dataclass
class Output:
    text: str
    failed: bool = False
    display: str | None = None  # For a person, in place of the text.
    images: list[Image] = field(default_factory=list)
    seen: dict[str, str] = field(default_factory=dict)
    written: list[Path] = field(default_factory=list)


class Tool(msgspec.Struct, forbid_unknown_fields=True):
    """An instance is one call."""

    # Arguments as models have learnt them from other agents, and ours for each. None drops one.
    synonyms: ClassVar[Mapping[str, str | None]] = {}
    deferred: ClassVar[bool] = False

    @property
    def subject(self) -> str:
        """What the person is shown, and approves."""
        return ""

    @property
    def is_concurrent(self) -> bool:
        """Whether it may run beside others, if it is harmless."""
        return True

    def access(self, bench: Bench) -> Access:
        """It must not open anything: the call has not been judged yet."""
        return Access()

    def preview(self, bench: Bench) -> str:
        """The diff that it would make. It raises what `run` would, so nobody is asked in vain."""
        return ""

    async def resolved(self, bench: Bench) -> "Tool":
        """For a call that has to look before it knows what it would touch. The result is judged in turn."""
        return self

    async def run(self, bench: Bench) -> Output:
        raise NotImplementedError


class Offer(NamedTuple):
    """A tool as a model is offered it."""

    schema: ToolSchema
    read: Callable[[dict[str, Any]], Tool]  # It raises ValueError for arguments that are invalid.
    deferred: bool = False  # The model is told only its name, until it asks ToolSearch.
