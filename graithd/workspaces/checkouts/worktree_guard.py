"""Keeps the user's git, in a sandboxed session's worktree, from running what the agent has put there.

The config that their git reads in that folder is their own, but it can lead to the agent's files in two ways.
Git enters a submodule and obeys its config, and a relative path in a setting starts at the worktree. Settings
that close both are in the worktree's git folder, and the repository's config includes them for that worktree
alone. `extensions.worktreeConfig` is not used, since some git libraries refuse a repository that has it.
"""

import os
import re
import shlex
from pathlib import Path

from graithd.workspaces.checkouts.checkout_writer import CONFIG_LOCK
from graithd.workspaces.checkouts.worktree import worktree_path_of
from graithd.workspaces.git import gitconfig
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.workspace import Repository, Workspace, update_file

_FILE = "sandboxed.config"
_SESSION_BRANCH = "graith.sessionbranch"
_STAY_OUT_OF_SUBMODULES = [
    ("diff.ignoresubmodules", "dirty"),
    ("diff.submodule", "short"),
    ("status.submodulesummary", "false"),
    ("submodule.recurse", "false"),
    ("fetch.recursesubmodules", "false"),
    ("push.recursesubmodules", "no"),
]
_FILTER = re.compile(r"filter\..+\.(clean|smudge|process)")
# A filter that opens the file or its repository, as Git LFS and git-crypt do, must start in the worktree.
_NEEDS_WORKTREE = re.compile(r"%f|\bgit\b")
_RELATIVE_PATH = re.compile(r"""(?<!\S)(["']?)([\w.][\w./-]*)\1(?!\S)""")
_DRIVER = re.compile(r"diff\.(external|.+\.(command|textconv))|merge\..+\.driver")


async def guard_settings(users: GitDir) -> gitconfig.GitSettings:
    """Return the settings for a sandboxed copy of the user's checkout `users`, or of their submodule.

    Their hooks, filters and drivers still run, but as they are in the user's own checkout.
    """

    def in_own_checkout(word: re.Match[str]) -> str:
        return shlex.quote(str(users.cwd / word[2])) if os.path.isfile(users.cwd / word[2]) else word[0]

    listing = await users.git.with_hooks().run(users.cwd, "config", "--list", "-z")
    settings = [*_STAY_OUT_OF_SUBMODULES, ("core.fsmonitor", "false")]
    for key, value in dict(entry.partition("\n")[::2] for entry in listing.split("\0")).items():
        if key == "core.hookspath" and not value.startswith(("/", "~")):
            settings.append((key, str(users.cwd / value)))
        elif value and _FILTER.fullmatch(key) and not _NEEDS_WORKTREE.search(value):
            # `python -m`, for one, would otherwise import from the worktree.
            settings.append((key, f"cd {shlex.quote(str(users.cwd))} && {value}"))
        elif _FILTER.fullmatch(key) or _DRIVER.fullmatch(key):
            anchored = _RELATIVE_PATH.sub(in_own_checkout, value)
            settings += [(key, anchored)] if anchored != value else []
    return settings


async def add_guard(git: GitRunner, workspace: Workspace) -> None:
    """Give a registered worktree the settings of `guard_settings`, or bring them up to date."""
    assert workspace.repo
    users, admin = GitDir.of(git, workspace.repo), workspace.admin_dir
    settings = [*await guard_settings(users), (_SESSION_BRANCH, str(workspace.branch))]
    settings.append(("core.logallrefupdates", "true"))  # The reflog tells what the user has done there.
    update_file(admin / _FILE, gitconfig.render(settings))
    async with CONFIG_LOCK:
        if not await users.query("config", "--local", _include_key(workspace)):
            await users.run("config", "--local", _include_key(workspace), f"worktrees/{admin.name}/{_FILE}")


async def remove_guard(git: GitRunner, workspace: Workspace) -> None:
    assert workspace.repo
    users = GitDir.of(git, workspace.repo)
    (workspace.admin_dir / _FILE).unlink(missing_ok=True)
    async with CONFIG_LOCK:
        if await users.query("config", "--local", _include_key(workspace)):
            await users.run("config", "--local", "--unset-all", _include_key(workspace))


async def sandboxed_branch_at(git: GitRunner, repo: Repository, folder: str) -> str | None:
    """Return the branch of the sandboxed session whose worktree is `folder`, or None if there is none."""
    for file in Path(repo.git_dir).glob(f"worktrees/*/{_FILE}"):
        if worktree_path_of(file.parent) == Path(folder).resolve():
            return await git.run(repo.path, "config", "--file", str(file), _SESSION_BRANCH)
    return None


def _include_key(workspace: Workspace) -> str:
    return f"includeIf.gitdir:worktrees/{workspace.admin_dir.name}.path"
