"""The `Task` tool, which hands work to subagents and workers."""

import asyncio
import functools
import textwrap
from itertools import islice
from typing import Annotated, NamedTuple

from msgspec import Meta

from gr.agent.customization.named_agents import NamedAgent
from gr.agent.customization.search_path import look_up
from gr.agent.extensions.delegation import daemon, git_transfer, worker_spec, workers
from gr.agent.extensions.delegation.subagents import Subagent
from gr.agent.extensions.delegation.take_work import TakeWork
from gr.agent.extensions.delegation.task_pool import DelegatedTask, TaskPool
from gr.agent.extensions.delegation.worker_reports import WorkerReport, send_report
from gr.agent.extensions.delegation.workers import Worker
from gr.agent.history.entries import Prompt
from gr.agent.permissions.policy import Access
from gr.agent.runtime import Runtime
from gr.agent.threads import in_thread
from gr.agent.tools.base import Person, Tool, ToolContext, ToolOffer, ToolOutput, about
from gr.agent.tools.extension import CallReview
from gr.agent.tools.schemas import offer
from gr.agent.tools.sessions import run_gr
from protocol.config.schema import Budget
from protocol.environment import session_token
from protocol.messages.sessions import MAX_PROMPT, GetSession
from protocol.paths import Paths
from protocol.text import counted

MAX_TASKS_PER_CALL = 32
MAX_LISTED_AGENTS = 20
MAX_ANSWER_CHARS = 100_000  # A worker's answer is cut to this length.

_CLAUDE_CODE_TYPES = {"general-purpose": "build", "Explore": "explore", "Plan": "plan"}
_Prompt = Annotated[str, Meta(max_length=MAX_PROMPT)]


class Task(Tool):
    """Have another agent do a task, and get its answer. It sees only the prompt. One that writes gets a copy
    of your files. The types:"""

    subagent_type: str = "explore"
    prompt: _Prompt = ""
    prompts: Annotated[
        list[_Prompt], Meta(max_length=MAX_TASKS_PER_CALL), about("Or several, in parallel.")
    ] = []

    effect = "start"
    aliases = ("Agent",)
    synonyms = {
        **dict.fromkeys(["agent", "agent_type"], "subagent_type"),
        **dict.fromkeys(["description", "name", "model", "max_turns", "run_in_background", "isolation"]),
        "task": "prompt",
        "tasks": "prompts",
    }

    def __post_init__(self) -> None:
        self.prompt, self.prompts = "", [each for each in (self.prompt, *self.prompts) if each.strip()]
        if not self.prompts:
            raise ValueError("there is no prompt")

    @property
    def subject(self) -> str:
        if len(self.prompts) == 1:
            return f"{self.subagent_type}: {self.prompts[0]}"
        numbered = (f"{number}. {prompt}" for number, prompt in enumerate(self.prompts, 1))
        return "\n".join([f"{self.subagent_type}: {len(self.prompts)} tasks", *numbered])

    def access(self, context: ToolContext) -> Access:
        named_agent = context.extensions[Delegation].find_agent(self.subagent_type)
        start = Access("start", name=named_agent.name)
        # Calls that need no approval can run side by side, as harmless calls do.
        is_free = named_agent.read_only or context.policy.judge("Task", start).action == "allow"
        return Access(name=named_agent.name) if is_free else start

    def preview(self, context: ToolContext) -> str:
        return "A worker edits a worktree of its own unasked. For all else it has this agent's rules."

    async def run(self, context: ToolContext) -> ToolOutput:
        return await context.extensions[Delegation].delegate(context, self.subagent_type, self.prompts)


class FleetOptions(NamedTuple):
    """The model, concurrency and budget for delegated tasks, which `/fleet` sets for one turn."""

    model: str = ""
    concurrency: int = 0
    budget: Budget | None = None


class Delegation(TaskPool):
    """Provides `Task` and `TakeWork`. Inside a worker, it also reports progress to the parent agent."""

    tools = Task, TakeWork

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime.settings.max_workers)
        self.next_fleet = self._fleet = FleetOptions()
        self._runtime = runtime
        self._unreported: list[Worker] = []  # An interrupt has kept these workers' results from the model.
        self._prepare_lock = asyncio.Lock()
        self._detached_person: Person | None = None
        if runtime.options.worker_spec:
            runtime.named_agent = worker_spec.decode_spec(runtime.options.worker_spec).persona

    @property
    def workers(self) -> list[Worker]:
        return [each for each in self.all_tasks if isinstance(each, Worker)]

    def offers(self) -> list[ToolOffer]:
        task, named_agents = (
            offer(Task),
            islice(self._runtime.customizations.named_agents.values(), MAX_LISTED_AGENTS),
        )
        described = "\n".join([task.schema.description, *map(_describe_agent, named_agents)])
        return [
            task._replace(schema=task.schema._replace(description=described)),
            offer(TakeWork)._replace(deferred=not self.workers),
        ]

    def footer(self) -> str:
        busy = self.busy
        waiting = sum(each.state == "waiting" for each in busy)
        if waiting:
            return f"{counted(len(busy), 'agent')}, {waiting} waiting for you"
        return counted(len(busy), "agent") if busy else ""

    def find_agent(self, name: str) -> NamedAgent:
        named_agents = self._runtime.customizations.named_agents
        return named_agents.get(name) or look_up("agent", _CLAUDE_CODE_TYPES.get(name, name), named_agents)

    async def delegate(self, context: ToolContext, type: str, prompts: list[str]) -> ToolOutput:
        runtime, named_agent = self._runtime, self.find_agent(type)
        model = named_agent.model or self._fleet.model or runtime.settings.worker_model
        model = str(runtime.model(model).choice) if model else context.conversation.setup.model
        batch: list[DelegatedTask]
        if named_agent.read_only:
            numbered = enumerate(prompts, len(self.all_tasks) + 1)
            batch = [
                Subagent(runtime, context, f"{named_agent.name}-{n}", named_agent, model, x)
                for n, x in numbered
            ]
        else:
            base, warn = await self._prepare(context), functools.cache(runtime.warn)
            batch = [
                Worker(
                    runtime,
                    context,
                    workers.name_for(each),
                    named_agent,
                    model,
                    each,
                    base=base,
                    warn_once=warn,
                )
                for each in prompts
            ]
        try:
            return await self.run_all(batch)
        except asyncio.CancelledError:
            self._unreported += [each for each in batch if isinstance(each, Worker)]
            raise

    async def _prepare(self, context: ToolContext) -> str:
        """Snapshot the parent's files as the commit that workers start from, and return that commit.

        Outside a session, this also starts the daemon. In a session that has a budget, it limits the current
        turn to that budget.
        """
        async with self._prepare_lock:
            snapshot = functools.partial(
                git_transfer.snapshot, context.workspace.root, context.policy.conceals
            )
            base = await in_thread(snapshot)
            if not session_token():
                await self._start_daemon(context)
            elif self._runtime.options.in_session and (
                dollars := (await daemon.send(GetSession())).budget_usd
            ):
                context.meter.limit_this_turn("session", Budget(dollars=dollars), from_now=False)
        return base

    async def _start_daemon(self, context: ToolContext) -> None:
        """Start the daemon unless it is running.

        Raise an error if a running daemon uses another config file than this agent, since its workers would
        lack this agent's hooks.
        """
        config = self._runtime.options.config_path
        flags = [f"--config={config}"] if config and config != Paths().config_in_force() else []
        await run_gr(context, *flags, "daemon", "start")

    async def before_turn(self, context: ToolContext) -> None:
        self._fleet, self.next_fleet = self.next_fleet, FleetOptions()
        self.set_concurrency(self._fleet.concurrency or self._runtime.settings.max_workers)
        context.meter.limit_this_turn("fleet", self._fleet.budget or Budget(), from_now=True)
        if self._runtime.options.worker_spec:
            context.meter.on_charge = lambda spent: send_report(WorkerReport(spent))
        # A worker of an unattended parent has nobody to ask in its first turn. Later turns are the person's.
        if self._runtime.options.unattended:
            self._detached_person, context.person = context.person, None
            self._runtime.options.unattended = False
        else:
            context.person = context.person or self._detached_person

    async def on_prompt(self, context: ToolContext, prompt: Prompt) -> str:
        """Tell the model about the workers that an interrupt stopped."""
        unreported, self._unreported = self._unreported, []
        results = [each.result() for each in unreported if each.session and each.context is context]
        return "\n\n".join(["[graith] Your workers were stopped.", *results]) if results else ""

    async def before_call(self, context: ToolContext, review: CallReview) -> CallReview:
        if self._runtime.options.worker_spec:
            send_report(WorkerReport(tool=review.call.tool))
        return review

    async def before_stop(self, context: ToolContext, answer: str) -> str:
        if self._runtime.options.worker_spec:
            send_report(WorkerReport(answer=answer[:MAX_ANSWER_CHARS]))
        return ""


def _describe_agent(named_agent: NamedAgent) -> str:
    return f"- {named_agent.name}: {textwrap.shorten(named_agent.description, 200, placeholder='…')}"
