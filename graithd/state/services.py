"""Holds the parts of the daemon that all sessions share. `Fleet` adds the sessions themselves."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from graithd.keeper.link import KeeperLink
from graithd.messaging.nats.state import NatsState
from graithd.messaging.store import MessageStore
from graithd.sandbox.protected_paths import ProtectedPaths
from graithd.state.environment import Environments
from graithd.state.event_log import EventLog
from graithd.state.in_progress import Creations
from graithd.state.login_checks import LoginChecker
from graithd.state.ports import Ports
from graithd.state.registry import ChangedSessions, Registry
from graithd.state.retention_clock import RetentionClock
from graithd.state.settings import Settings
from graithd.state.shared_files import SharedFiles
from protocol.messages import Notice
from protocol.messages.sessions import Colors
from protocol.paths import Paths

Notify = Callable[[Notice], None]


@dataclass
class RepoState:
    """The lock and the fetches that the operations on one repository share."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)  # Take a session's lock before this one.
    # The latest fetch of each remote, by the remote's name.
    fetches: dict[str, asyncio.Task[list[str]]] = field(default_factory=dict)


@dataclass(eq=False)
class Services:
    """The parts of the daemon that belong to no one session."""

    paths: Paths
    settings: Settings
    registry: Registry
    keeper: KeeperLink
    messages: MessageStore
    terminal_colors: Callable[[], Colors | None]  # This returns the colours that a terminal last reported.

    def __post_init__(self) -> None:
        self.event_log = EventLog(self.registry.name_of)
        self.environments = Environments(self.keeper)
        self.clock = RetentionClock(self.paths.clock, bool(self.registry.records or self.messages.streams))
        checker = LoginChecker(self.settings, self.registry, self.environments)
        self.shared_files = SharedFiles(
            self.paths.sandboxes, self.registry.records, self.event_log.emit, checker.renew
        )
        self.nats = NatsState()
        self.ports = Ports(self.registry)
        self.creations = Creations()
        self.git_checks_due = ChangedSessions()  # The sessions whose git status is to be read again.
        self.git_checks_done = ChangedSessions()  # The sessions whose git status has been read or dropped.
        self.repos: defaultdict[str, RepoState] = defaultdict(RepoState)  # The key is a git directory.

    @property
    def protected_paths(self) -> ProtectedPaths:
        return _protected_paths(self.paths, self.settings.path, self.settings.stamp())


@functools.lru_cache(maxsize=1)
def _protected_paths(paths: Paths, config: Path, stamp: int | None) -> ProtectedPaths:
    """Return the secret paths that sandboxes are kept away from.

    The config names some of them, so its modification time, `stamp`, is a part of the cache's key.
    """
    return ProtectedPaths(paths, config)
