"""Runs an agent's subagents and workers, under one concurrency limit and one budget."""

import asyncio
from dataclasses import dataclass
from typing import Literal

from gr.agent.customization.named_agents import NamedAgent
from gr.agent.runtime import Runtime
from gr.agent.tools.base import ToolContext, ToolOutput
from gr.agent.tools.extension import Extension
from protocol.errors import GraithError, from_os_error
from protocol.messages.sessions import Session

INTERRUPT_TIMEOUT = 2.0  # After an interrupt, workers that take longer go on stopping in the background.
EXIT_TIMEOUT = 20.0

TaskState = Literal["queued", "working", "waiting", "done", "failed", "interrupted", "taken"]


@dataclass(eq=False)
class DelegatedTask:
    """A task that has been handed to another agent, and its progress."""

    runtime: Runtime
    context: ToolContext  # This is the parent agent's context.
    name: str
    named_agent: NamedAgent
    model: str
    prompt: str
    state: TaskState = "queued"
    activity: str = ""
    answer: str = ""
    failure: str = ""
    session: Session | None = None  # Only a worker has a session.

    async def work(self) -> None:
        """Do the task and set `answer`, or raise an error."""
        raise NotImplementedError

    def result(self) -> str:
        """Return the outcome as text for the parent's model."""
        failure = f"It did not finish: {self.failure}" if self.failure else ""
        return "\n\n".join(filter(None, [failure, self.answer]))


class TaskPool(Extension):
    """Keeps the tasks that the agent has delegated, and limits how many run at once."""

    def __init__(self, limit: int) -> None:
        self.all_tasks: list[DelegatedTask] = []
        self._running: dict[DelegatedTask, asyncio.Task[None]] = {}
        self.set_concurrency(limit)

    @property
    def busy(self) -> list[DelegatedTask]:
        return [*self._running]

    def set_concurrency(self, limit: int) -> None:
        self._slots = asyncio.Semaphore(limit)

    async def run_all(self, batch: list[DelegatedTask]) -> ToolOutput:
        """Run tasks concurrently and return their combined results. A failure does not stop the others."""
        self.all_tasks += batch
        tasks = [*map(self._start, batch)]
        try:
            await asyncio.wait(tasks)
        finally:
            self._interrupt(batch, "the turn was interrupted")
            await asyncio.wait(tasks, timeout=INTERRUPT_TIMEOUT)
        for task in tasks:
            if not task.cancelled():
                task.result()
        results = [each.result() or "(It gave no answer.)" for each in batch]
        if len(batch) > 1:
            results = [f"## Task {number}\n{text}" for number, text in enumerate(results, 1)]
        shown = "\n".join(f"{each.name}: {each.failure or each.state}" for each in batch)
        return ToolOutput("\n\n".join(results), all(each.failure for each in batch), shown)

    def session_id_of(self, name: str) -> str:
        """Return the session id of the worker that was created with this name, or else the name itself.

        The model knows a worker by its original name, and the person may have renamed the session since.
        """
        return next((x.session.id for x in self.all_tasks if x.session and x.name == name), name)

    def mark_taken(self, session_id: str) -> None:
        """Record that a worker's changes have been merged into the parent's files."""
        for delegated in self.all_tasks:
            if delegated.session and delegated.session.id == session_id:
                delegated.state = "taken"

    async def close(self) -> None:
        self._interrupt(self.busy, "its parent has ended")
        if self._running:
            await asyncio.wait(self._running.values(), timeout=EXIT_TIMEOUT)

    def _start(self, delegated: DelegatedTask) -> asyncio.Task[None]:
        self._running[delegated] = task = asyncio.create_task(self._run_task(delegated))
        task.add_done_callback(lambda _: self._running.pop(delegated))
        return task

    async def _run_task(self, delegated: DelegatedTask) -> None:
        meter = delegated.context.meter
        async with self._slots:
            try:
                meter.check(0)
                delegated.state = "working"
                await delegated.work()
                delegated.state = "done"
            except (GraithError, OSError, ValueError) as error:
                delegated.state = "failed"
                delegated.failure = str(from_os_error(error) if isinstance(error, OSError) else error)
            finally:
                delegated.activity = ""
            try:
                meter.check(0)
            except GraithError as spent:
                self._interrupt(self.busy, spent.message)

    def _interrupt(self, batch: list[DelegatedTask], reason: str) -> None:
        """Cancel the unfinished tasks in `batch`, and mark them as interrupted for `reason`.

        Each is cancelled only once, so that its clean-up can finish.
        """
        for delegated in batch:
            if delegated.state in ("queued", "working", "waiting") and (task := self._running.get(delegated)):
                delegated.state, delegated.failure = "interrupted", reason
                task.cancel()
