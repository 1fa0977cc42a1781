"""What a sandbox is granted of its session's checkout, and of the user's repository."""

import os
from pathlib import Path

from graithd.sandbox.policy import PathGrants, aliases_of, existing_paths
from graithd.sandbox.protected_paths import ProtectedPaths
from graithd.sandbox.settings import SandboxSettings
from graithd.sandbox.system_paths import links_in
from graithd.state import in_place
from graithd.state.records import Record
from graithd.workspaces.git.submodules import borrowed_folders
from graithd.workspaces.trials.trial_checkout import TRIAL_BRANCH
from graithd.workspaces.workspace import Workspace
from protocol.paths import Paths


def sandboxed_workspace(paths: Paths, record: Record, settings: SandboxSettings) -> Workspace:
    """Return a session's workspace as it must be in a sandbox with these settings."""
    return record.workspace.for_sandbox()


class CheckoutAccess:
    def __init__(self, paths: Paths, protected: ProtectedPaths, workspace: Workspace) -> None:
        self._paths = paths
        self._protected = protected
        self._workspace = workspace

    def for_agent(self, config_folder: Path) -> PathGrants:
        """Return the grants for the agent, its scripts and the user's shell.

        `config_folder` holds the sandbox's copy of the user's git config.
        """
        if self._workspace.kind == "in_place":
            return in_place.grants(self._protected, self._workspace, config_folder.parent)
        workspace, tree = self._workspace, os.path.realpath(self._workspace.path)
        hooks = [Path(workspace.repo.git_dir, "hooks"), config_folder / "hooks"] if workspace.repo else []
        hooks += [link for path in hooks for link in links_in(path)]
        read = [*existing_paths(workspace.shared_git_dirs), *self._borrowed_object_folders()]
        read += self._protected.without_secrets(hooks)
        return PathGrants(
            read=[*read, tree] if workspace.kind == "shared" else read,
            write=[] if workspace.kind == "shared" else [tree],
            # A write to the user's own checkout must fail, rather than land unseen in the private home.
            private={os.path.realpath(workspace.repo.path): ""} if workspace.repo else {},
            aliases=aliases_of([*workspace.shared_git_dirs, *hooks]),
        )

    def for_git(self, writing: bool) -> PathGrants:
        """Return the grants for the git commands that graith runs in the checkout."""
        tree = os.path.realpath(self._workspace.path)
        return PathGrants(read=[tree, *self._borrowed_object_folders()], write=[tree] if writing else [])

    def _borrowed_object_folders(self) -> list[str]:
        """Return the user's folders of git objects if the sandbox is for a merge's trial, and otherwise none.

        A trial's checkout reads those objects instead of copying them.
        """
        workspace = self._workspace
        is_session = Path(workspace.path).is_relative_to(self._paths.worktrees)
        if not workspace.repo or workspace.branch != TRIAL_BRANCH or is_session:
            return []
        own, *others = borrowed_folders(Path(workspace.repo.git_dir))
        return existing_paths([own]) + self._protected.without_secrets(others)
