"""The `Tool` base class, the context that a call runs in, and the output that it returns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TypeVar, get_args

import msgspec
from msgspec import Meta

from gr.agent.budget import BudgetMeter
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import Image
from gr.agent.models.exchange import ToolSchema
from gr.agent.permissions.policy import Access, ApprovalScope, PermissionPolicy
from gr.agent.permissions.rules import PermissionRule
from gr.agent.permissions.tool_traits import (
    DisplayKind,
    Effect,
    ToolTraits,
    declare,
    default_traits,
    traits_of,
)
from gr.agent.tools.output_store import OutputStore
from gr.agent.tools.shell_jobs import ShellJobs
from gr.agent.workspace import AgentWorkspace

_Extension = TypeVar("_Extension")

# Rules for these effects match a path, a command or a host, which only the tool's `access` can supply.
_TARGETED_EFFECTS = "read", "edit", "shell", "fetch"


def about(description: str) -> Meta:
    """Return the annotation that describes one of a tool's arguments to the model."""
    return Meta(description=description)


class ApprovalRequest(NamedTuple):
    """A tool call that the person is asked to approve."""

    tool: str
    subject: str
    diff: str
    rules: list[PermissionRule]  # An answer of "always" saves these.


class ApprovalDecision(NamedTuple):
    """The person's answer to a request for approval."""

    scope: ApprovalScope | None  # How long the approval lasts. None denies the call.
    reason: str = ""


class Person(Protocol):
    """The front end's way to ask the person something."""

    async def approve(self, request: ApprovalRequest) -> ApprovalDecision: ...

    async def answer(self, question: str, options: list[str], about: str = "") -> str:
        """Return the option that the person chose, or what they wrote. `about` is Markdown to show first."""


class ExtensionLookup(Protocol):
    """Finds the agent's extensions by class, so that a tool can reach the extension that it belongs to."""

    def __getitem__(self, kind: type[_Extension]) -> _Extension: ...

    def of_type(self, kind: type[_Extension]) -> list[_Extension]: ...


@dataclass
class ToolContext:
    """The state that tools and extensions work with during one conversation."""

    workspace: AgentWorkspace
    policy: PermissionPolicy
    conversation: Conversation
    person: Person | None  # None if the agent runs unattended.
    meter: BudgetMeter
    extensions: ExtensionLookup
    outputs: OutputStore = field(default_factory=OutputStore)
    jobs: ShellJobs = field(default_factory=ShellJobs)


@dataclass
class ToolOutput:
    """What a tool call returns. The model is sent `text` and `images`."""

    text: str
    failed: bool = False
    display: str | None = None  # The person is shown this in place of the text.
    images: list[Image] = field(default_factory=list)
    seen: dict[str, str] = field(default_factory=dict)  # The digest of each file that the model now knows.
    written: list[Path] = field(default_factory=list)
    loaded_tools: list[str] = field(default_factory=list)  # Deferred tools that the model may now call.


class Tool(msgspec.Struct, forbid_unknown_fields=True):
    """The base class of tools. An instance is one call.

    The model is sent a subclass's name, its docstring, and its fields as the arguments. A subclass must set
    `effect`, from which permission rules, plan mode, read-only agents, hooks and the front ends all follow.
    """

    effect: ClassVar[Effect]
    # Maps argument names that models have learnt from other agents to this tool's. None drops the argument.
    synonyms: ClassVar[Mapping[str, str | None]] = {}
    # The model is told only the name of a deferred tool, until it loads the tool with ToolSearch.
    deferred: ClassVar[bool] = False

    # The attributes below are seldom needed. They are not inherited, since some loosen the defaults.
    shown_as: ClassVar[DisplayKind]
    # A rule that denies one of these tools outright denies this one too. The default follows from the
    # effect: Read, Edit and Write, Bash, or WebFetch.
    denied_with: ClassVar[tuple[str, ...]]
    # A rule that allows one of these tools outright allows this one too.
    allowed_with: ClassVar[tuple[str, ...]]
    # A named agent whose `tools` list has the tool named here gets this one too.
    comes_with: ClassVar[str]
    # Claude Code's names for the tool, which named agents and hook matchers may use.
    aliases: ClassVar[tuple[str, ...]]
    # For a class that only `resolved` returns: the tool whose name, rules and hooks apply to its calls.
    judged_as: ClassVar[str]

    def __init_subclass__(cls) -> None:
        """Register the new tool's `ToolTraits` under its name.

        Raise `TypeError` if it lacks the `effect` or the `access` that the permission policy needs.
        """
        name = cls.tool_name()
        if getattr(cls, "effect", None) not in get_args(Effect):
            raise TypeError(f"{name} must set `effect` to one of: {', '.join(get_args(Effect))}")
        if cls.effect in _TARGETED_EFFECTS and (cls.access, cls.resolved) == (Tool.access, Tool.resolved):
            raise TypeError(f"{name} must define `access`, to say what it would {cls.effect}")
        if "judged_as" not in vars(cls):
            declared = {key: value for key, value in vars(cls).items() if key in ToolTraits._fields[2:]}
            declare(default_traits(name, cls.effect)._replace(**declared))

    @classmethod
    def tool_name(cls) -> str:
        """Return the name by which the model, permission rules and hooks know the tool."""
        return str(vars(cls).get("judged_as", cls.__name__))

    @classmethod
    def traits(cls) -> ToolTraits:
        return traits_of(cls.tool_name())

    @property
    def subject(self) -> str:
        """The path, command or other text that the person is shown to identify this tool call."""
        return ""

    @property
    def is_concurrent(self) -> bool:
        """Whether this tool call may run beside others, provided that it only reads and needs no approval."""
        return True

    def access(self, context: ToolContext) -> Access:
        """Return the files, command line or host that this call would touch, for the permission policy.

        Do not open anything here: the call has not been allowed yet.
        """
        if self.effect in _TARGETED_EFFECTS:
            # The call that `resolved` returns names the path, command or host, and is judged separately.
            return Access()
        return Access(self.effect, name=self.tool_name())

    def preview(self, context: ToolContext) -> str:
        """Return the diff to show when the person is asked to approve this call, or "" if there is none.

        Raise any error that `run` would, so that nobody is asked to approve a call that will fail.
        """
        return ""

    async def resolved(self, context: ToolContext) -> "Tool":
        """Return the tool call to run in place of this one, which by default is this call itself.

        A tool overrides this if it must do some work to learn what it would touch. The permission policy then
        judges the returned call too.
        """
        return self

    async def run(self, context: ToolContext) -> ToolOutput:
        raise NotImplementedError


class ToolOffer(NamedTuple):
    """A tool as it is offered to the model: its schema, and the parser of its arguments."""

    schema: ToolSchema
    parse: Callable[[dict[str, Any]], Tool]  # This raises ValueError for invalid arguments.
    deferred: bool = False  # The model is told only the tool's name, until it loads the tool with ToolSearch.
