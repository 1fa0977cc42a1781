"""What a sandbox is granted of its session's checkout, and of the user's repository."""

import os
import shlex
from pathlib import Path

from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.level import namespace_shortfall
from graithd.sandbox.policy import Bind, PathGrants, aliases_of, existing_paths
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
    """Return a session's workspace as it must be in a sandbox with these settings.

    A new worktree stays a linked worktree if the sandbox has namespaces, and otherwise becomes a private
    clone. Raise an error for a linked one that has lost them, since its `.git` file could not be protected.
    """
    shortfall = namespace_shortfall(settings)
    if shortfall and record.workspace.sandbox_git:
        cause = f"the worktree of {record.name} needs a sandbox with namespaces, but {shortfall.reason}"
        fork = f"`gr fork {shlex.quote(record.name)} NAME` goes on from its work in a private clone"
        raise sandbox_error(cause, f"{fork}; or {shortfall.remedy}" if shortfall.remedy else fork)
    return record.workspace.for_sandbox(None if shortfall else paths.sandboxes / record.id)


class CheckoutAccess:
    def __init__(self, paths: Paths, protected: ProtectedPaths, workspace: Workspace) -> None:
        self._paths = paths
        self._protected = protected
        self._workspace = workspace

    def for_agent(self, config_folder: Path, has_namespaces: bool) -> PathGrants:
        """Return the grants for the agent, its scripts and the user's shell.

        `config_folder` holds the sandbox's copy of the user's git config.
        """
        if self._workspace.kind == "in_place":
            return in_place.grants(self._protected, self._workspace, config_folder.parent)
        workspace = self._workspace
        hooks = [Path(workspace.repo.git_dir, "hooks"), config_folder / "hooks"] if workspace.repo else []
        hooks += [link for path in hooks for link in links_in(path)]
        own = self.for_git(workspace.kind != "shared", has_namespaces)
        return own._replace(
            read=[
                *own.read,
                *existing_paths(workspace.shared_git_dirs),
                *self._protected.without_secrets(hooks),
            ],
            # A write to the user's own checkout must fail, rather than land unseen in the private home.
            private={os.path.realpath(workspace.repo.path): ""} if workspace.repo else {},
            aliases=[*own.aliases, *aliases_of([*workspace.shared_git_dirs, *hooks])],
        )

    def for_git(self, writing: bool, has_namespaces: bool) -> PathGrants:
        """Return the grants for the git commands that graith runs in the checkout."""
        workspace, tree = self._workspace, os.path.realpath(self._workspace.path)
        if not workspace.sandbox_git:
            read = [tree, *self._borrowed_object_folders(), *in_place.git_folders(self._protected, workspace)]
            return PathGrants(read=read, write=[tree] if writing and workspace.kind != "in_place" else [])
        git_dir = os.path.realpath(workspace.sandbox_git)
        read = [tree, git_dir, os.path.realpath(workspace.borrowed_objects)]
        if not has_namespaces:  # Nothing could keep the `.git` file as it is, so no file may be written.
            return PathGrants(read=read, write=[git_dir] if writing else [])
        return PathGrants(
            read=read,
            write=[tree, git_dir] if writing else [],
            binds=[
                Bind(git_dir, str(workspace.admin_dir), writable=writing),
                Bind(os.path.realpath(workspace.sandbox_git_file), os.path.join(tree, ".git")),
            ],
            aliases=aliases_of([workspace.sandbox_git, workspace.borrowed_objects]),
        )

    def located(self, has_namespaces: bool) -> tuple[str, str] | None:
        """Return `GitRunner.located` for the sandbox, which a linked worktree needs without namespaces."""
        workspace = self._workspace
        if workspace.sandbox_git and not has_namespaces:
            return os.path.realpath(workspace.path), workspace.sandbox_git
        return None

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
