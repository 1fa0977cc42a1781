"""The one owner of everything that the daemon holds in memory for a session."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal, Unpack

from graithd.agents.ledger import SpendTotals
from graithd.keeper.link import AgentProcess
from graithd.state.agent_status.approvals import PendingApproval
from graithd.state.agent_status.events import StatusReporter
from graithd.state.agent_status.monitor import Monitor
from graithd.state.environment import replace_lost_overlay
from graithd.state.event_log import EventValue
from graithd.state.git_status import GitStatus
from graithd.state.in_progress import SetupRun
from graithd.state.records import Record, RecordChanges
from graithd.state.services import Services
from graithd.state.session_context import SessionContext
from graithd.state.session_input import SessionInput
from graithd.terminal.console import Console
from graithd.terminal.viewers import Viewer
from graithd.timer import Timer
from protocol.errors import GraithError
from protocol.sandbox_filter import SandboxSplitter
from protocol.splitter import Splitter


@dataclass
class Launch:
    """A running agent."""

    child: AgentProcess
    ended: asyncio.Task[None]  # This task ends once the agent's exit has been recorded.
    stopping: bool = False  # graith is ending the agent, so its exit code is no error.


class LiveSession(SessionContext):
    """One session, from just before its record is stored until it is purged.

    The console, the monitor and the input are made at their first use. They read files, and a daemon with
    hundreds of stopped sessions has to start quickly.
    """

    def __init__(self, services: Services, record: Record) -> None:
        super().__init__(services, record)
        self.lock = asyncio.Lock()  # Only a create takes it directly. Other operations use `locked`.
        self.parent: LiveSession | None = None  # The fleet sets this.
        self.launch: Launch | None = None
        self.exited_at: float | None = None  # The monotonic time of the agent's last exit of its own accord.
        self.git_status = GitStatus(self, self._repair_virtualenv)
        self.setup_run: SetupRun | None = None
        self.is_tearing_down = False  # Clearing this ends the `teardown` script.
        self.is_typing_first_prompt = False  # A task is already responsible for `Record.prompt_to_type`.
        self.mail_waiter: asyncio.Future[None] | None = None  # An agent that asks for its mail awaits this.
        self.summary_timer = Timer()  # This notifies subscribers when the summary fades.
        self.queue_state: Literal["queued", "checking"] | None = None  # The merge queue sets this.
        # The search for conflicts sets these two.
        self.conflicts: list[str] = []  # Each is another session's id, or the name of the base.
        self.merge_verdict: tuple[str, bool] | None = None  # A HEAD, and whether the base has it.
        self._console: Console | None = None
        self._monitor: Monitor | None = None
        self._input: SessionInput | None = None

    @property
    def record(self) -> Record:
        """The session's stored record as it is now or, after a purge, as it was when last read."""
        self._record = self.services.registry.records.get(self.id, self._record)
        return self._record

    @property
    def is_stored(self) -> bool:
        """Whether the registry has the session's record, which it does not after a purge."""
        return self.id in self.services.registry.records

    @property
    def console(self) -> Console:
        if self._console is None:
            self._console = Console(
                self.output_folder, self.config.terminal, self._on_output, self._new_splitter
            )
        return self._console

    @property
    def monitor(self) -> Monitor:
        if self._monitor is None:
            reporter = StatusReporter(self.services.registry, self.services.event_log, self.id)
            self._monitor = Monitor(self.console, self.output_folder / "activity", reporter)
        return self._monitor

    @property
    def input(self) -> SessionInput:
        """The object through which every key press reaches the session."""
        if self._input is None:
            self._input = SessionInput(self, self.console, self.monitor, self._child)
        return self._input

    @property
    def viewers(self) -> list[Viewer]:
        """The terminals that are attached. Reading this does not create the console."""
        return self._console.viewers if self._console else []

    @property
    def open_approvals(self) -> list[PendingApproval]:
        """The approvals that the agent waits for. Reading this does not create the monitor."""
        return self._monitor.approvals.open if self._monitor else []

    @property
    def spent(self) -> SpendTotals | None:
        return self.monitor.activity.spent

    @property
    def lineage(self) -> list["LiveSession"]:
        """This session, then the one that started it, and so on. Purged ancestors are left out."""
        found, ancestor = [self], self.parent
        while ancestor:
            if ancestor.is_stored:
                found.append(ancestor)
            ancestor = ancestor.parent
        return found

    @property
    def dollars_with_children(self) -> float:
        """What the session and all its descendants have spent, including those that are gone."""
        own = self.spent.dollars if self.spent else 0
        return round(own + sum(self.monitor.activity.spent_by_children.values()), 8)

    @property
    def has_spent_budget(self) -> bool:
        """Whether the session's own budget is spent."""
        return bool((budget := self.record.budget) and self.dollars_with_children >= budget)

    @property
    def is_over_budget(self) -> bool:
        """Whether the session's budget is spent, or that of an ancestor."""
        return any(each.has_spent_budget for each in self.lineage)

    @contextlib.asynccontextmanager
    async def locked(self, deleted: bool = False) -> AsyncIterator[Record]:
        """Hold the session's lock, and yield its record as it is once the lock is held.

        `deleted` says whether the caller expects the session to be in the trash. Another operation may have
        deleted, restored or purged the session since the caller found it, and then this raises `not_found`.

        If `git worktree move` has moved the session's worktree, the new path is stored first.
        """
        async with self.lock:
            if not self.is_stored or bool(self.record.deleted_at) != deleted:
                raise GraithError("not_found", f"{self.name} was deleted or restored meanwhile")
            yield await self.git_status.follow_move()

    async def update(self, **changes: Unpack[RecordChanges]) -> Record:
        """Change fields of the session's record once they are on disk. A failed write raises."""
        return await self.services.registry.update(self.id, **changes)

    async def observe(self, **changes: Unpack[RecordChanges]) -> None:
        """Change fields of the session's record at once, and then try to save them.

        This is for what has happened already, such as an exit, so a failed write is only logged.
        """
        await self.services.registry.observe(self.id, **changes)

    def changed(self) -> None:
        """Tell the registry's subscribers that something shown of the session has changed."""
        self.services.registry.changed(self.id)

    def emit(self, kind: str, predicate: str, /, **data: EventValue) -> None:
        """Add an event to the event log. Its text is the session's name followed by `predicate`."""
        self.services.event_log.emit(self.id, kind, predicate, **data)

    def close(self) -> None:
        """Drop a purged session's environment and git status, and close its console."""
        self.keep_environment(None)
        self.git_status.forget()
        self.summary_timer.cancel()
        if self._console:
            self._console.close()

    def _new_splitter(self) -> Splitter:
        return SandboxSplitter(self._may_read_clipboard) if self.record.sandbox else Splitter()

    def _may_read_clipboard(self) -> bool:
        return bool((sandbox := self.record.sandbox) and "clipboard" in sandbox.features)

    def _child(self) -> AgentProcess | None:
        return self.launch.child if self.launch else None

    def _on_output(self) -> None:
        self.changed()
        self.git_status.check_soon()

    def _repair_virtualenv(self) -> None:
        if self.launch and (environment := self.environment):
            replace_lost_overlay(self.paths, self.record, environment.decoded())
