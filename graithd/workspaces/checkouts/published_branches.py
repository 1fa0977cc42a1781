"""Gives the user's repository the branches that a sandboxed agent makes, under their own names."""

import os
import re

from graithd.workspaces.checkouts.repository_mirror import GivenState, agents_settings
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.remotes import COMMON_DEFAULT_BRANCHES, LOCAL_BRANCHES
from graithd.workspaces.git.repository import checkout_holding, is_being_rebased
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.safe_folder import SafeFolder
from graithd.workspaces.workspace import Workspace

_RESERVED_NAME = re.compile(
    r"(?:refs|heads|tags|remotes|notes|stash|bisect|replace|worktrees?|main-worktree|graith|local)(?:/.*)?"
    r"|[A-Z_]+|[-@+].*"  # These look like HEAD, an option or a refspec.
    r"|(?:.*-g)?[0-9a-fA-F]{7,}"  # These look like a commit's id, or the output of `git describe`.
    r"|.*/.*-[0-9a-f]{8}"  # This may be the branch of a session that is in the trash.
)


def is_free_name(name: str, refs: list[str], remotes: list[str]) -> bool:
    """Whether a new branch can have this name, and leave every name that the user types meaning what it did.

    `refs` are the user's branches, tags and remote branches. A name such as `main` is never free, since new
    sessions would start from it.
    """
    if _RESERVED_NAME.fullmatch(name) or name in COMMON_DEFAULT_BRANCHES:
        return False
    folders = [ref.removeprefix(LOCAL_BRANCHES) for ref in refs if ref.startswith(LOCAL_BRANCHES)] + remotes
    if any(f"{name}/".startswith(f"{each}/") or each.startswith(f"{name}/") for each in folders):
        return False
    return {f"refs/tags/{name}", *(f"refs/remotes/{remote}/{name}" for remote in remotes)}.isdisjoint(refs)


class PublishedBranches:
    """The user's copies of the agent's other branches. Each follows until the user moves or deletes it."""

    def __init__(self, git: GitRunner, workspace: Workspace) -> None:
        assert workspace.repo
        self._workspace, self._repo = workspace, workspace.repo
        self._users = GitDir.of(git, workspace.repo)
        refs = f"refs/graith/{workspace.admin_dir.name}"
        self._fetched = f"{refs}/heads/"
        self._published = f"{refs}/published/"  # These refs record where graith last put each branch.

    async def update(self) -> list[str]:
        """Make, move and delete the user's copies as the agent has its branches. Return those that follow."""
        agents, published = await self._tips(self._fetched, self._published)
        agents.pop(str(self._workspace.branch), None)
        if not (agents or published):
            return []
        [users] = await self._tips(LOCAL_BRANCHES)
        following = [name for name, commit in published.items() if users.get(name) == commit]
        for name in following:
            if agents.get(name) != users[name] and not await self._is_in_use(name):
                await self._move(name, users[name], agents.get(name))
        for name in published.keys() - agents.keys() - set(following):
            await self._users.run("update-ref", "-d", self._published + name)
        unknown = {name: tip for name, tip in agents.items() if name not in users and name not in published}
        for name in [name for name, tip in unknown.items() if await self._has_new_commits(tip)]:
            if await self._may_take(name):
                await self._move(name, None, agents[name])
                following.append(name)
        return [name for name in following if name in agents]

    async def names(self) -> list[str]:
        """Return the branches that the user has from the agent."""
        published, users = await self._tips(self._published, LOCAL_BRANCHES)
        return [name for name in published if name in users]

    async def copy_upstreams(self, branches: list[str]) -> None:
        """Give each of the user's `branches` that has no upstream the one that the agent has set for it.

        That must be the branch of the same name on a remote of the user's, or the agent could choose where
        the user's next push goes.
        """
        git_dir = SafeFolder(str(self._workspace.sandbox_git))
        config = git_dir.read(b"config") or b""
        if not (branches := [name for name in branches if os.fsencode(f'[branch "{name}"]') in config]):
            return
        settings = dict(await agents_settings(self._users, git_dir))
        for name in branches:
            remote, merge = f"branch.{name}.remote", f"branch.{name}.merge"
            if settings.get(merge) != LOCAL_BRANCHES + name or await self._users.query("config", merge):
                continue
            if settings.get(remote) in (await self._users.run("remote")).split():
                await self._users.run("config", "--", remote, settings[remote])
                await self._users.run("config", "--", merge, settings[merge])

    async def _has_new_commits(self, tip: str) -> bool:
        return bool(
            await self._users.run("rev-list", "-1", tip, "--not", "--branches", "--tags", "--remotes")
        )

    async def _may_take(self, name: str) -> bool:
        # A branch that the user has deleted does not come back.
        was_users = LOCAL_BRANCHES + name in GivenState.read(self._workspace).refs
        remotes = (await self._users.run("remote")).split()
        return not was_users and is_free_name(name, [*await self._users.refs()], remotes)

    async def _is_in_use(self, name: str) -> bool:
        ref = LOCAL_BRANCHES + name
        return is_being_rebased(self._repo, ref) or bool(
            await checkout_holding(self._users.git, self._repo, ref)
        )

    async def _move(self, name: str, old: str | None, new: str | None) -> None:
        """Move a branch and its record in one step, if both are at `old`. None stands for no branch."""
        missing = "0" * len(str(old or new))
        refs = LOCAL_BRANCHES + name, self._published + name
        updates = "".join(f"update {ref} {new or missing} {old or missing}\n" for ref in refs)
        command = "update-ref", "--no-deref", "-m", "graith: from the sandbox", "--stdin"
        await self._users.pipe(*command, input=os.fsencode(updates))
        if not new and await self._users.query("config", f"branch.{name}.merge"):
            await self._users.run("config", "--remove-section", f"branch.{name}")

    async def _tips(self, *prefixes: str) -> list[dict[str, str]]:
        """Return, for each prefix, the commits of the refs below it, by the rest of their names."""
        listing = await self._users.run("for-each-ref", "--format=%(refname) %(objectname)", *prefixes)
        tips = dict(line.split(" ") for line in listing.split("\n") if line)
        return [{ref.removeprefix(x): at for ref, at in tips.items() if ref.startswith(x)} for x in prefixes]
