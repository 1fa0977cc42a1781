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
_COMMAND = re.compile(
    r"filter\..+\.(clean|smudge|process)|diff\.(external|.+\.(command|textconv))|merge\..+\.driver"
)
_RUNS_GIT = re.compile(r"""\s*("[^"]*/|'[^']*/|["']|\S*/)?git(-[\w-]+)?["']?(\s|$)""")
_RUNS_MODULE = re.compile(r"python.*\s-m")
_FILE_PLACEHOLDER = re.compile(r"""(["']?)(%[fPOAB])\1""")
_RELATIVE_PATH = re.compile(r"""(?<!\S)(["']?)([\w.][\w./-]*)\1(?!\S)""")
# This shell code makes the arguments at some positions absolute. Git adds "$@" to the end of the command.
_ANCHOR_ARGUMENTS = (
    'n=0; for a; do shift; n=$((n+1)); case $n:$a in [%s]:[!/]*) a=$PWD/$a;; esac; set -- "$@" "$a"; done; '
)


async def guard_settings(users: GitDir) -> gitconfig.GitSettings:
    """Return the settings for a sandboxed copy of the user's checkout `users`, or of their submodule.

    Their hooks, filters and drivers still run, but as they are in the user's own checkout.
    """
    return _overrides(await _read_config(users), users.cwd)


async def add_guard(git: GitRunner, workspace: Workspace) -> None:
    """Give a registered worktree the settings of `guard_settings`, or bring them up to date."""
    assert workspace.repo
    users, admin = GitDir.of(git, workspace.repo), workspace.admin_dir
    config = await _read_config(users)
    settings = [*_overrides(config, users.cwd), (_SESSION_BRANCH, str(workspace.branch))]
    settings.append(("core.logallrefupdates", "true"))  # The reflog tells what the user has done there.
    update_file(admin / _FILE, gitconfig.render(settings))
    # The last value of a setting wins, and git adds a new section at the end of the file.
    includes, guarded = _include_keys(workspace), dict(settings)
    local = [key for scope, key, _ in config if scope == "local"]
    if next((key in includes for key in reversed(local) if key in includes or key in guarded), False):
        return
    old = next((key for key in reversed(local) if key in includes), includes[1])
    [new] = set(includes) - {old}
    async with CONFIG_LOCK:
        if new in local:
            await _unset(users, new)
        await users.run("config", "--local", new, f"worktrees/{admin.name}/{_FILE}")
        if old in local:
            await _unset(users, old)


async def remove_guard(git: GitRunner, workspace: Workspace) -> None:
    assert workspace.repo
    users = GitDir.of(git, workspace.repo)
    (workspace.admin_dir / _FILE).unlink(missing_ok=True)
    async with CONFIG_LOCK:
        for key in _include_keys(workspace):
            await _unset(users, key)


async def sandboxed_branch_at(git: GitRunner, repo: Repository, folder: str) -> str | None:
    """Return the branch of the sandboxed session whose worktree is `folder`, or None if there is none."""
    for file in Path(repo.git_dir).glob(f"worktrees/*/{_FILE}"):
        if worktree_path_of(file.parent) == Path(folder).resolve():
            return await git.run(repo.path, "config", "--file", str(file), _SESSION_BRANCH)
    return None


def _include_keys(workspace: Workspace) -> list[str]:
    """Return two spellings of the include's key. To move it, one is added before the other is removed."""
    return [f"includeif.gitdir:{start}worktrees/{workspace.admin_dir.name}.path" for start in ("", "**/")]


async def _unset(users: GitDir, key: str) -> None:
    if await users.query("config", "--local", key):
        await users.run("config", "--local", "--unset-all", key)


async def _read_config(users: GitDir) -> list[tuple[str, str, str]]:
    """Return the scope, key and value of each setting, in the order in which git reads them."""
    fields = (await users.git.with_hooks().run(users.cwd, "config", "--list", "--show-scope", "-z")).split(
        "\0"
    )
    entries = (entry.partition("\n") for entry in fields[1::2])
    return [(scope, key, value) for scope, (key, _, value) in zip(fields[::2], entries, strict=False)]


def _overrides(config: list[tuple[str, str, str]], checkout: Path) -> gitconfig.GitSettings:
    settings = [*_STAY_OUT_OF_SUBMODULES, ("core.fsmonitor", "false")]
    for key, value in {key: value for _, key, value in config}.items():
        if key == "core.hookspath" and not value.startswith(("/", "~")):
            settings.append((key, str(checkout / value)))
        elif value and _COMMAND.fullmatch(key) and (command := _run_from(checkout, key, value)) != value:
            settings.append((key, command))
    return settings


def _run_from(checkout: Path, key: str, command: str) -> str:
    """Return the command of a filter or a driver, changed so that it finds its code in `checkout`."""

    def anchored(word: re.Match[str]) -> str:
        return shlex.quote(str(checkout / word[2])) if os.path.isfile(checkout / word[2]) else word[0]

    # Git LFS and git-crypt open the repository, and a command that is told the file's name may open the file.
    # Those must start in the worktree, but `python -m` would import from there.
    if _RUNS_GIT.match(command) or (re.search("%[fP]", command) and not _RUNS_MODULE.search(command)):
        return _RELATIVE_PATH.sub(anchored, command)
    enter = f"cd {shlex.quote(str(checkout))} && "
    if key.startswith("diff."):
        return _ANCHOR_ARGUMENTS % ("1" if key.endswith(".textconv") else "25") + enter + command
    return 'export GRAITH_TREE="$PWD"; ' + enter + _FILE_PLACEHOLDER.sub(r'"$GRAITH_TREE"/\2', command)
