"""The subagents and workers of one run, under one limit on their number and one budget."""

import asyncio
from dataclasses import dataclass
from typing import Literal

from gr.agent.customization.named_agents import Persona
from gr.agent.runtime import Run
from gr.agent.tools.base import Bench, Output
from gr.agent.tools.extension import Extension
from protocol.errors import GraithError, from_os_error
from protocol.messages.sessions import Session

ESC_PATIENCE = 2.0  # After that, workers are stopped in the background.
EXIT_PATIENCE = 20.0

State = Literal["queued", "working", "waiting", "done", "failed", "interrupted", "taken"]


@dataclass(eq=False)
class Member:
    run: Run
    bench: Bench  # The parent's.
    name: str
    persona: Persona
    model: str
    prompt: str
    state: State = "queued"
    doing: str = ""
    answer: str = ""
    failure: str = ""
    session: Session | None = None  # A worker's.

    async def work(self) -> None:
        """It leaves its `answer`, or raises."""
        raise NotImplementedError

    def result(self) -> str:
        """For the parent's model."""
        return "\n\n".join(filter(None, [self.failure and f"It did not finish: {self.failure}", self.answer]))


class Crew(Extension):
    def __init__(self, most: int) -> None:
        self.members: list[Member] = []
        self._tasks: dict[Member, asyncio.Task[None]] = {}
        self.limit_to(most)

    @property
    def busy(self) -> list[Member]:
        return [*self._tasks]

    def limit_to(self, most: int) -> None:
        self._slots = asyncio.Semaphore(most)

    async def carry_out(self, members: list[Member]) -> Output:
        """One that fails leaves the others working."""
        self.members += members
        tasks = [*map(self._start, members)]
        try:
            await asyncio.wait(tasks)
        finally:
            self._interrupt(members, "the turn was interrupted")
            await asyncio.wait(tasks, timeout=ESC_PATIENCE)
        for task in tasks:
            if not task.cancelled():
                task.result()
        results = [each.result() or "(It gave no answer.)" for each in members]
        if len(members) > 1:
            results = [f"## Task {number}\n{text}" for number, text in enumerate(results, 1)]
        shown = "\n".join(f"{each.name}: {each.failure or each.state}" for each in members)
        return Output("\n\n".join(results), all(each.failure for each in members), shown)

    def session_of(self, name: str) -> str:
        """The model knows a worker by its first name, which the person may have changed."""
        return next((x.session.id for x in self.members if x.session and x.name == name), name)

    def mark_taken(self, session_id: str) -> None:
        for member in self.members:
            if member.session and member.session.id == session_id:
                member.state = "taken"

    async def close(self) -> None:
        self._interrupt(self.busy, "its parent has ended")
        if self._tasks:
            await asyncio.wait(self._tasks.values(), timeout=EXIT_PATIENCE)

    def _start(self, member: Member) -> asyncio.Task[None]:
        self._tasks[member] = task = asyncio.create_task(self._see_through(member))
        task.add_done_callback(lambda _: self._tasks.pop(member))
        return task

    async def _see_through(self, member: Member) -> None:
        meter = member.bench.meter
        async with self._slots:
            try:
                meter.check(0)
                member.state = "working"
                await member.work()
                member.state = "done"
            except (GraithError, OSError, ValueError) as error:
                member.state = "failed"
                member.failure = str(from_os_error(error) if isinstance(error, OSError) else error)
            finally:
                member.doing = ""
            try:
                meter.check(0)
            except GraithError as spent:
                self._interrupt(self.busy, spent.message)

    def _interrupt(self, members: list[Member], reason: str) -> None:
        """Each only once, so that it can tidy up."""
        for member in members:
            if member.state in ("queued", "working", "waiting") and (task := self._tasks.get(member)):
                member.state, member.failure = "interrupted", reason
                task.cancel()
