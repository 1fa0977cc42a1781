"""Builds the git runners, the sandbox and the variables that go with a session's record."""

import asyncio
from pathlib import Path

from graithd.agents.catalog import adapter_for
from graithd.state import in_place
from graithd.state.environment import session_git, with_tree_hooks
from graithd.state.records import Record
from graithd.state.services import Services
from graithd.state.session_sandbox import SessionSandbox
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.kinds.checkout import Checkout
from graithd.workspaces.kinds.factory import open_checkout
from graithd.workspaces.workspace import Workspace
from protocol.config.schema import Config
from protocol.messages.sessions import Environment


class SessionContext:
    """Gives the git runners, sandbox and variables for one record, and holds no state of its own.

    A stored session has a `LiveSession`, which extends this class. Make a plain context for a record that
    differs from any stored one: that of a trial, of a planned session, or of a launch that is being prepared.
    """

    def __init__(self, services: Services, record: Record) -> None:
        self.id = record.id
        self.services = services
        self.paths = services.paths
        self._record = record

    @property
    def record(self) -> Record:
        return self._record

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def config(self) -> Config:
        return self.services.settings.config

    @property
    def output_folder(self) -> Path:
        """The folder that holds the session's output, logs and activity file."""
        return self.paths.output / self.id

    @property
    def repo_lock(self) -> asyncio.Lock:
        """The lock of the session's repository. Take the session's own lock first."""
        repo = self.record.workspace.repo
        return self.services.repos[repo.git_dir if repo else ""].lock

    @property
    def sandbox(self) -> SessionSandbox:
        """The session's sandbox. The record must have one."""
        return SessionSandbox(
            self.paths, self.services.protected_paths, self.record, self.services.registry.records.values()
        )

    @property
    def environment(self) -> Environment | None:
        """The environment that the session was started with, or None if a reboot has lost it."""
        return self.services.environments.get(self.id)

    def keep_environment(self, environment: Environment | None) -> None:
        self.services.environments.keep(self.id, environment)

    def variables(self) -> dict[str, str]:
        """Return the variables of the session's environment, or the daemon's own if that is lost."""
        return self.services.environments.variables(self.id)

    def agent_variables(self) -> dict[str, str]:
        """Return enough of the agent's variables to find where it keeps its files."""
        agent = self.config.agents.get(self.record.agent)
        env = self.variables() | (agent.env if agent else {})
        adapter = adapter_for(self.record.agent, agent) if agent else None
        return env | (self.sandbox.private_home.variables(adapter) if self.record.sandbox else {})

    def git(self) -> GitRunner:
        """Return a git runner for the person's repository, with the variables that the session started with.

        Git thereby finds the same filter programs, such as git-lfs, as the agent's own git does.
        """
        return session_git(self.id, self.variables())

    def tree_git(self, writing: bool = False) -> GitRunner:
        """Return a runner for the session's own folder. For a clone, it runs git inside the sandbox."""
        is_confined = self.record.workspace.needs_confined_git or in_place.needs_confined_git(self.record)
        git = self.sandbox.git(self.git(), writing) if is_confined else self.git()
        return with_tree_hooks(git, self.paths, self.record)

    def checkout(self, git: GitRunner | None = None, workspace: Workspace | None = None) -> Checkout:
        """Return the session's `Checkout`, with the git operations for its worktree, clone or folder.

        `git` replaces the runner for the person's repository, and `workspace` the one in the record.
        """
        return open_checkout(
            workspace or self.record.workspace, git or self.git(), self.tree_git, self.repo_lock
        )
