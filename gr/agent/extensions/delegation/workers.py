"""Runs a worker: a child session that may edit files, and is stopped when its turn ends."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass, replace

from gr.agent import events
from gr.agent.customization.named_agents import NamedAgent
from gr.agent.extensions.delegation import daemon, worker_spec
from gr.agent.extensions.delegation.task_pool import DelegatedTask
from gr.agent.extensions.delegation.worker_reports import ReportReader, WorkerReport, WorkerStatus
from gr.agent.permissions.tool_traits import delegating_tools
from protocol.config.defaults import BUILTIN
from protocol.errors import Disconnected, GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Create, Environment, GetSession, Stop
from protocol.messages.terminal import OutputChunk, ReadOutput
from protocol.messages.work import Changes, FileChange, ReadDiff
from protocol.text import counted

MAX_LISTED_FILES = 40


def name_for(prompt: str) -> str:
    """Make a session name from the first words of a prompt and a random suffix."""
    words = "-".join(re.findall(r"[^\W_]+", prompt[:200].lower())[:3])
    return f"{words[:20].rstrip('-') or 'task'}-{os.urandom(3).hex()[:5]}"


def _restrict_tools(child: NamedAgent, parent: NamedAgent) -> NamedAgent:
    """Return a worker's agent definition, keeping only the tools that its parent may use too.

    Raise an error if that leaves none of the tools that the definition lists.
    """
    tools = (*filter(parent.has_tool, child.tools), *filter(child.has_tool, parent.tools))
    if not tools and child.tools:
        raise GraithError("forbidden", f"{child.name} has only tools that {parent.name} lacks")
    return replace(child, tools=tools, path=None)


@dataclass(eq=False, kw_only=True)
class Worker(DelegatedTask):
    base: str
    warn_once: Callable[[str], None]  # The daemon gives every worker the same warnings, which are shown once.
    files: list[FileChange] | None = None  # The changed files are known once the worker has stopped.

    async def work(self) -> None:
        encoded_spec = self._spec().encode()
        subject, began = f"{self.name} ({self.named_agent.name})", time.monotonic()
        self.runtime.emit(events.ToolStart(self.name, "Worker", subject))
        creating, finished = asyncio.create_task(self._create(encoded_spec)), False
        try:
            await asyncio.shield(creating)
            await self._follow()
            await self._stop(unless_attached=True)
            finished = True
        except asyncio.CancelledError:
            await self._abandon(creating)
            raise
        except Exception as error:
            await self._stop(unless_attached=isinstance(error, _NoAnswer))
            raise
        finally:
            took, stat = round((time.monotonic() - began) * 1000), self.diffstat
            self.runtime.emit(events.ToolEnd(self.name, "Worker", finished, took, False, subject, stat, None))

    @property
    def diffstat(self) -> str:
        if not self.files:
            return "" if self.files is None else "no changes"
        added, removed = (
            sum(getattr(each, field) or 0 for each in self.files) for field in ("added", "removed")
        )
        return f"{counted(len(self.files), 'file')}, +{added} -{removed}"

    def result(self) -> str:
        if not self.session:
            return super().result()
        lines = [f"Worker {self.name}, on the branch {self.session.branch}: {self.diffstat or 'stopped'}"]
        for each in (self.files or [])[:MAX_LISTED_FILES]:
            counts = "binary" if each.added is None else f"+{each.added} -{each.removed}"
            lines.append(f"  {each.path} {counts}")
        if self.files != []:
            lines.append("None of it is in your files until you call TakeWork.")
        return "\n\n".join(filter(None, ["\n".join(lines), super().result()]))

    def _spec(self) -> worker_spec.WorkerSpec:
        runtime, policy, workspace = self.runtime, self.context.policy, self.context.workspace
        return worker_spec.WorkerSpec(
            version=worker_spec.VERSION,
            persona=_restrict_tools(self.named_agent, runtime.named_agent),
            # The worker may edit unasked, since its edits reach the parent's files only through `TakeWork`,
            # which is judged as an edit.
            mode="bypassPermissions" if policy.mode == "bypassPermissions" else "acceptEdits",
            allowed=[*map(str, policy.grants.allowed)],
            denied=[*map(str, policy.grants.denied), *delegating_tools()],
            shell_sandbox=runtime.settings.shell_sandbox,
            budget=self.context.meter.remaining(),
            effort=runtime.settings.effort,
            plugins=runtime.settings.plugins,
            folder=str(workspace.folder.relative_to(workspace.root)),
            bare=runtime.options.bare,
            instructions=runtime.options.instructions,
            unattended=not self.context.person,
        )

    async def _create(self, encoded_spec: str) -> None:
        request = Create(
            name=self.name,
            environment=Environment.current(),
            repo=str(self.context.workspace.root),
            # Use the parent's own entry in the config, to get its variables and its sandbox.
            agent=os.environ["GRAITH_AGENT_TYPE"] if self.runtime.options.in_session else BUILTIN,
            base=self.base,
            prompt=self.prompt,
            model=self.model,
            order=encoded_spec,
        )
        notices: list[Notice] = []
        self.session = await daemon.send(request, notices.append)
        for notice in notices:
            if notice.level == "warning":
                self.warn_once(notice.text)

    async def _follow(self) -> None:
        """Read the worker's terminal output until its turn is done, and record its state, cost and answer.

        Raise `_NoAnswer` if the turn ends in any other way, or a budget error if the parent's budget runs
        out.
        """
        async with contextlib.aclosing(self._reports()) as signals:
            async for signal in signals:
                if isinstance(signal, WorkerReport):
                    self._on_report(signal)
                elif signal.state == "working":
                    self.state = "working"
                elif signal.state == "blocked":
                    self._report_dialog(signal)
                elif signal.state == "done":
                    return
                elif signal.state == "error":
                    raise _NoAnswer(await self._last_error() or "its turn failed")
                # If the person is attached, they are steering the worker.
                elif signal.state == "idle" and not await self._is_attached():
                    raise _NoAnswer("the person interrupted it")
        raise _NoAnswer(await self._last_error() or "its session was stopped")

    async def _reports(self) -> AsyncGenerator[WorkerReport | WorkerStatus, None]:
        reader, offset = ReportReader(), 0
        while True:
            request = ReadOutput(session=self._id, form="raw", follow=True, after_offset=offset)
            with contextlib.suppress(Disconnected):  # A daemon that restarts keeps its agents.
                async with contextlib.aclosing(daemon.follow(request)) as chunks:
                    async for chunk in chunks:
                        assert isinstance(chunk, OutputChunk)
                        offset = chunk.offset
                        for signal in reader.feed(chunk.raw):
                            yield signal
                return

    def _on_report(self, report: WorkerReport) -> None:
        if report.spent:
            self.context.meter.count_for_worker(report.spent)
        else:
            self.activity, self.answer = report.tool, report.answer
        if report.tool:  # The budget is checked only at a tool call, to keep an answer that is paid for.
            self.context.meter.check(0)

    def _report_dialog(self, status: WorkerStatus) -> None:
        if not self.context.person:
            raise _NoAnswer(f"it has a question, and nobody is there to answer it ({status.message})")
        self.state, self.activity = "waiting", status.message
        verb = "approve" if status.kind == "permission" else "attach"
        self.runtime.warn(f"{self.name} waits for you ({status.message}): `gr {verb} {self.name}`")

    async def _last_error(self) -> str:
        """Return the last error message in the worker's terminal output, or an empty string."""
        chunks = await daemon.collect(ReadOutput(session=self._id, lines=30))
        text = "\n".join(line for each in chunks if isinstance(each, OutputChunk) for line in each.lines)
        errors = re.findall(r"^(?:error|gr): (.+(?:\n[^\n─❯].*)*)", text, re.M)
        return " ".join(errors[-1].split()) if errors else ""

    async def _is_attached(self) -> bool:
        return bool((await daemon.send(GetSession(self._id))).attached)

    async def _abandon(self, creating: asyncio.Task[None]) -> None:
        with contextlib.suppress(GraithError):
            if not creating.done():
                await daemon.send(Stop(self.name))  # This also ends a `setup` script that is still running.
        with contextlib.suppress(GraithError):
            await creating
        await self._stop(unless_attached=False)

    async def _stop(self, unless_attached: bool) -> None:
        """Stop the worker's session, and record which files it has changed.

        With `unless_attached`, a session that the person is attached to is left running.
        """
        if not self.session:
            return
        try:
            if not (unless_attached and await self._is_attached()):
                await daemon.send(Stop(self._id))
            [changes] = await daemon.collect(ReadDiff(self._id, patch=False))
            assert isinstance(changes, Changes)
            self.files = changes.files
        except GraithError as error:
            self.runtime.warn(f"{self.name}: {error}")

    @property
    def _id(self) -> str:
        assert self.session
        return self.session.id


class _NoAnswer(GraithError):
    """The worker's turn has ended without an answer."""

    def __init__(self, cause: str) -> None:
        super().__init__("failed", cause)
