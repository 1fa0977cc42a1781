"""The owners of the daemon's state, in one place for the operations to use."""

import asyncio
import contextlib
import functools
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from graithd.agents.catalog import adapter_for
from graithd.keeper.link import Child, KeeperLink
from graithd.messaging.store import MessageStore
from graithd.sandbox.protected_paths import Guard
from graithd.state.agent_status.events import Reporter
from graithd.state.agent_status.monitor import Monitor
from graithd.state.environment import Environments, replace_lost_overlay, session_git, with_tree_hooks
from graithd.state.event_log import Journal
from graithd.state.git_status import TreeWatch
from graithd.state.in_progress import Creations, SetupRun
from graithd.state.ports import Ports
from graithd.state.records import Record
from graithd.state.registry import Registry
from graithd.state.retention_clock import RetentionClock
from graithd.state.session_sandbox import Confinement
from graithd.state.settings import Settings
from graithd.terminal.console import Console
from graithd.workspaces.clone import Clone
from graithd.workspaces.git import GitRunner
from graithd.workspaces.workspace import Workspace
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sessions import Colors
from protocol.paths import Paths

Notify = Callable[[Notice], None]


@functools.lru_cache(maxsize=1)
def _guard(paths: Paths, config: Path, stamp: int | None) -> Guard:
    """Made anew when the config changes, since that names some of the secrets."""
    return Guard(paths, config)


@dataclass
class Launch:
    """A running agent."""

    child: Child
    ended: asyncio.Task[None]  # Done once its exit has been recorded.
    stopping: bool = False  # graith is ending it, so its exit code is no error.


@dataclass
class Fleet:
    paths: Paths
    settings: Settings
    registry: Registry
    keeper: KeeperLink
    messages: MessageStore
    launches: dict[str, Launch] = field(default_factory=dict)
    consoles: dict[str, Console] = field(default_factory=dict)
    monitors: dict[str, Monitor] = field(default_factory=dict)
    colors: Colors | None = None  # Of the last terminal to report them, for sessions made without one.
    recently_attached: list[str] = field(default_factory=list)
    nested_attaches: list[tuple[str, str]] = field(default_factory=list)  # From which session, to which.
    recent_exits: dict[str, float] = field(default_factory=dict)
    fetches: dict[str, asyncio.Task[list[str]]] = field(default_factory=dict)
    conflicts: dict[str, list[str]] = field(default_factory=dict)  # What each collides with: see `Radar`.
    scripting: set[str] = field(default_factory=set)  # Taking a session out ends its teardown.
    prompting: set[str] = field(default_factory=set)  # Some task is to type their first prompt.
    creations: Creations = field(default_factory=Creations)
    setups: dict[str, SetupRun] = field(default_factory=dict)
    queued: dict[str, Literal["queued", "checking"]] = field(default_factory=dict)  # See `MergeQueue`.
    merged: dict[str, tuple[str, bool]] = field(default_factory=dict)  # A HEAD, and whether the base has it.
    # A session's lock is taken before its repository's.
    session_locks: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))
    repo_locks: defaultdict[str, asyncio.Lock] = field(default_factory=lambda: defaultdict(asyncio.Lock))

    def __post_init__(self) -> None:
        self.journal = Journal(self.registry.name_of)
        self.environments = Environments(self.keeper)
        self.clock = RetentionClock(self.paths.clock, bool(self.registry.records or self.messages.streams))
        self.ports = Ports(self.registry)
        self.trees = TreeWatch(self.registry, self.git, self.tree_git, self.clone, self._mend_tree)

    def _mend_tree(self, record: Record) -> None:
        if record.id in self.launches and (environment := self.environments.get(record.id)):
            replace_lost_overlay(self.paths, record, environment.decoded())

    @property
    def guard(self) -> Guard:
        return _guard(self.paths, self.settings.path, self.settings.stamp())

    def confinement(self, record: Record) -> Confinement:
        return Confinement(self.paths, self.guard, record)

    def git(self, record: Record) -> GitRunner:
        """With its agent's environment, which has its git filters."""
        return session_git(record.id, self.environments.variables(record.id))

    def tree_git(self, record: Record, writing: bool = False) -> GitRunner:
        """For its own folder."""
        git = self.git(record)
        git = self.confinement(record).git(git, writing) if record.workspace.clone else git
        return with_tree_hooks(git, self.paths, record)

    def clone(self, record: Record, writing: bool = False) -> Clone:
        return Clone(self.git(record), self.tree_git(record, writing), record.workspace)

    def console(self, session_id: str) -> Console:
        if session_id not in self.consoles:

            def on_activity() -> None:
                self.registry.changed(session_id)
                self.trees.check_soon(session_id)

            folder = self.paths.output / session_id
            self.consoles[session_id] = Console(folder, self.settings.config.terminal, on_activity)
        return self.consoles[session_id]

    def monitor(self, session_id: str) -> Monitor:
        if session_id not in self.monitors:
            reporter = Reporter(self.registry, self.journal, session_id)
            file = self.paths.output / session_id / "activity"
            self.monitors[session_id] = Monitor(self.console(session_id), file, reporter)
        return self.monitors[session_id]

    def over_budget(self, record: Record) -> bool:
        spent = self.monitor(record.id).memory.spent
        return bool(record.budget and spent and spent.dollars >= record.budget)

    def agent_variables(self, record: Record) -> dict[str, str]:
        """Enough to find where its agent keeps files."""
        agent = self.settings.config.agents.get(record.agent)
        env = self.environments.variables(record.id) | (agent.env if agent else {})
        adapter = adapter_for(record.agent, agent) if agent else None
        return env | (self.confinement(record).home_variables(adapter) if record.sandbox else {})

    @contextlib.asynccontextmanager
    async def locked(self, record: Record) -> AsyncIterator[Record]:
        """Yields the record as it is once the lock is had."""
        async with self.session_locks[record.id]:
            current = self.registry.records.get(record.id)
            if not current or bool(current.deleted_at) != bool(record.deleted_at):
                raise GraithError("not_found", f"{record.name} was deleted or restored meanwhile")
            yield await self.trees.follow_move(current)

    def repo_lock(self, workspace: Workspace) -> asyncio.Lock:
        return self.repo_locks[workspace.repo.git_dir if workspace.repo else ""]
