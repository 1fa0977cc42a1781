"""Makes the private git folder of a sandboxed worktree, and keeps it in step with the user's side.

One folder of files has two git folders. Its `.git` file names the user's, which is that of an ordinary linked
worktree. The sandbox has the agent's mounted at the same path. Each side has its own HEAD and index, and
`LinkedClone.sync` carries what either side commits or stages to the other.
"""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from graithd.workspaces.checkouts.clone import Clone
from graithd.workspaces.checkouts.populate import copy_included
from graithd.workspaces.checkouts.shared_files import (
    apply_commits,
    copy_sparseness,
)
from graithd.workspaces.checkouts.staged_changes import share_staged
from graithd.workspaces.checkouts.users_submodules import UsersSubmodules
from graithd.workspaces.checkouts.users_worktree import UsersHead, UsersWorktree, git_file_content
from graithd.workspaces.checkouts.worktree_guard import add_guard, remove_guard
from graithd.workspaces.git.git_dir import GitDir, is_mid_operation
from graithd.workspaces.git.repository import checkout_holding, is_being_rebased
from graithd.workspaces.git.runner import GitError, GitRunner, GitStep
from graithd.workspaces.workspace import Workspace, remove_tree, update_file

_INCOMING = "refs/graith/incoming"  # The user's commits arrive at this ref in the private git folder.
_MAX_FETCHES = 3
_REFLOG_MESSAGE = "graith: from the sandbox"


class _AgentsHead(NamedTuple):
    commit: str
    is_on_branch: bool  # Whether it is on the session's branch, rather than on another or detached.


class LinkedClone(Clone):
    """A sandboxed session's repository, whose files are also a linked worktree of the user's repository."""

    def __init__(self, git: GitRunner, confined: GitRunner, workspace: Workspace) -> None:
        super().__init__(git, confined, workspace)
        self.users = UsersWorktree(git, workspace)
        self.submodules = UsersSubmodules(git, confined, workspace)
        self._agents = GitDir(confined, Path(workspace.path), Path(self._admin))
        self._fetched_head = f"{self._refs}/checked-out"
        self._shown = f"{self._refs}/shown"  # The last commit that both sides' HEADs were at.

    async def make(self, report: Callable[[str], None], commit: str | None) -> None:
        """Make the private git folder for a worktree that is registered at `commit`, and has no files."""
        await add_guard(self._git, self._workspace)
        await super().make(report, commit)
        self.write_git_file()
        await self._update_refs({self._synced: commit, self._shown: commit})

    async def inherit_sparseness(self) -> None:
        """Give the private git folder the sparse patterns that git has given the user's side, if any."""
        users, patterns = self.users.folder, "info/sparse-checkout"
        if (users.path / patterns).exists():
            listing = await users.query("config", "--bool", "--get-regexp", "^core.sparsecheckout") or ""
            settings = [(key, value) for key, value in map(str.split, listing.splitlines())]
            (self._agents.path / "info").mkdir(exist_ok=True)
            (self._agents.path / patterns).write_bytes((users.path / patterns).read_bytes())
            await GitDir.at(self._git, self._agents.path).add_settings(settings)

    def write_git_file(self) -> None:
        """Write the `.git` file that the sandbox sees. A running sandbox keeps the one that it has."""
        update_file(self._workspace.sandbox_git_file, git_file_content(self._workspace.admin_dir))

    async def write_index_files(self, report: Callable[[str], None]) -> list[str]:
        """Rebuild a lost folder's files from the agent's index, in the sandbox, and return warnings."""
        await self._agents.run("checkout-index", "--all", "--index", step=GitStep("Checking out", report))
        warnings = await copy_included(self._git, self._confined, self._workspace)
        if (self._agents.path / "modules").is_dir():
            try:
                await self._agents.run("submodule", "update", "--recursive", "--force", "--no-fetch")
            except GitError as error:
                warnings.append(f"its submodules could not be checked out ({error.cause})")
        return warnings

    async def sync(self) -> bool:
        """Pass commits between the two sides. Return whether the user's branch then has all the agent's."""
        if not self._workspace.is_intact:
            return False
        await self.users.mend(shown := await self.last_shown())
        agents, is_fetched = await self._fetch_head()
        if not is_fetched:
            return False
        users = await self.users.head()
        if users and users.is_browsing and users.commit != shown:
            users = None
        if agents and users and users.has_files and users.commit != shown:
            if taken := await self._take_users_commit(users, agents, shown):
                agents, shown = taken, users.commit
            elif not await self._contains(agents.commit, users.commit):
                users = None  # The user's side stays as it is, since it has a commit that the agent lacks.
            else:
                shown = users.commit
        has_all = await self._show(agents, users, shown)
        if agents and users:
            # This fails if either side takes its index's lock meanwhile, and the next sync makes up for it.
            with contextlib.suppress(GitError):
                await share_staged(self.users.folder, self._agents, agents.commit, self._transfer)
        await self.submodules.update()
        return has_all

    async def last_shown(self) -> str:
        return (await self._tips(self._shown))[0] or str(self._workspace.base_commit)

    async def forget(self) -> None:
        await super().forget()
        await remove_guard(self._git, self._workspace)
        remove_tree(self._workspace.borrowed_objects)

    async def _fetch_head(self) -> tuple[_AgentsHead | None, bool]:
        """Fetch the agent's branches and HEAD if they have moved. Return HEAD, and whether git took them.

        HEAD is None on a branch that has no commit.
        """
        for _ in range(_MAX_FETCHES):
            head, wanted = await self._read_agents_refs()
            if wanted == (fetched := await self._fetched_refs()):
                return head, True
            if deletions := "".join(f"delete {name}\n" for name in fetched if name not in wanted):
                await self._git.pipe(self._repo.path, "update-ref", "--stdin", input=os.fsencode(deletions))
            if moved := [name for name, commit in wanted.items() if fetched.get(name) != commit]:
                sources = {name: name.replace(self._refs, "refs", 1) for name in moved}
                sources |= {self._fetched_head: "HEAD"}
                await self._fetch_branches(*(f"+{sources[name]}:{name}" for name in moved))
            fetched = await self._fetched_refs()
            if all(wanted.get(name) == fetched.get(name) for name in (self._fetched, self._fetched_head)):
                return head, True
            # Either the agent has committed meanwhile, or git has skipped a ref with a new shallow root.
            if (await self._read_agents_refs())[1] == wanted:
                break
        return None, False

    async def _read_agents_refs(self) -> tuple[_AgentsHead | None, dict[str, str]]:
        """Return the agent's HEAD, and the refs that should stand for it and its branches in the repository.

        Of the branches that it was given, only those with a reflog have moved. The rest are left out, or each
        session would have a ref for every other, and keep alive what the user deletes.
        """
        listing = await self._agents.run(
            "for-each-ref", "--format=%(HEAD)%(objectname) %(refname)", "refs/heads"
        )
        refs, head = {}, None
        for line in filter(None, listing.split("\n")):
            commit, _, name = line[1:].partition(" ")
            if name == self._branch or os.path.lexists(self._agents.path / "logs" / name):
                refs[f"{self._refs}/{name.removeprefix('refs/')}"] = commit
            if line.startswith("*"):
                head = _AgentsHead(commit, name == self._branch)
        if not head and (detached := await self._confined.commit_of(self._workspace.path, "HEAD")):
            head = _AgentsHead(detached, is_on_branch=False)
        return head, refs | ({self._fetched_head: head.commit} if head else {})

    async def _fetched_refs(self) -> dict[str, str]:
        options = "--format=%(refname) %(objectname)", f"{self._refs}/heads", self._fetched_head
        listing = await self._git.run(self._repo.path, "for-each-ref", *options)
        return dict(line.split(" ") for line in listing.split("\n") if line)

    async def _take_users_commit(
        self, users: UsersHead, agents: _AgentsHead, shown: str
    ) -> _AgentsHead | None:
        """Move the agent's HEAD and index to where the user has moved theirs. The files are there already.

        If both have moved since `shown`, the agent gets a merge. Return its new HEAD, or None if the two
        conflict, are on different branches, or the agent is in the middle of a rebase or merge.
        """
        if users.is_on_branch != agents.is_on_branch or is_mid_operation(self._agents.path):
            return None
        if agents.commit == shown or await self._contains(users.commit, agents.commit):
            new: str | None = users.commit
        elif await self._contains(agents.commit, users.commit):
            new = agents.commit
        else:
            new = await self._merge(agents.commit, users.commit)
        if not new:
            return None
        if new != agents.commit:
            await self.deliver([f"+{new}:{_INCOMING}"])
            await apply_commits(self._agents, agents.commit, new)
            await copy_sparseness(self.users.folder, self._agents)
            await self._agents.run("update-ref", "-m", "graith: from outside", "HEAD", new, agents.commit)
        on_branch = {self._fetched: new, self._synced: users.commit} if users.is_on_branch else {}
        await self._update_refs({self._fetched_head: new, self._shown: users.commit, **on_branch})
        return agents._replace(commit=new)

    async def _merge(self, agents: str, users: str) -> str | None:
        repo = self._repo.path
        if not await self._git.query(repo, "merge-base", agents, users):
            return None
        if not (tree := await self._git.query(repo, "merge-tree", "--write-tree", agents, users)):
            return None
        message = f"Merge commits made outside the sandbox into {self._workspace.branch}"
        parents = "-p", agents, "-p", users
        return await self._git.run(repo, "commit-tree", "--no-gpg-sign", "-m", message, *parents, tree)

    async def _show(self, agents: _AgentsHead | None, users: UsersHead | None, shown: str) -> bool:
        """Move the user's branch to the agent's, and their HEAD and index to the agent's HEAD.

        Their HEAD is on the branch if that is where the agent's is, and is otherwise detached. With no
        `users` it is left alone. Their index is at `shown`. Return whether the branch has the agent's work.
        """
        folder, (tip, theirs, synced) = self.users.folder, await self._tips()
        may_move = tip and (theirs in (None, synced, tip) or await self._contains(tip, str(theirs)))
        follows = tip == theirs or bool(
            may_move and not await self._is_held(by_others=bool(agents and users))
        )
        updates = {self._synced: tip} if follows and tip != synced else {}
        attaches = False
        if agents and users:
            attaches = agents.is_on_branch and follows and not await self._is_held(by_others=True)
            if shown != agents.commit:
                await apply_commits(folder, shown, agents.commit, hide_submodules=True)
                await add_guard(self._git, self._workspace)
            await copy_sparseness(self._agents, folder)
            if not (attaches and users.is_on_branch) and (
                users.is_on_branch or users.commit != agents.commit
            ):
                await self._update_refs({"HEAD": agents.commit, self._shown: agents.commit}, users.commit)
            if agents.commit != await self.last_shown():
                updates[self._shown] = agents.commit
        if follows and tip != theirs:
            await self._update_refs({self._branch: tip, **updates}, theirs or "0" * len(str(tip)))
        else:
            await self._update_refs(updates)
        if users and attaches and not users.is_on_branch:
            await folder.run("symbolic-ref", "-m", _REFLOG_MESSAGE, "HEAD", self._branch)
        return follows or not tip or bool(theirs and await self._contains(theirs, tip))

    async def _is_held(self, by_others: bool) -> bool:
        """Whether the branch is being rebased or is checked out. `by_others` excepts this worktree."""
        holder = await checkout_holding(self._git, self._repo, self._branch)
        is_own = by_others and os.path.realpath(holder) == os.path.realpath(self._workspace.path)
        return bool(holder and not is_own) or is_being_rebased(self._repo, self._branch)

    async def _update_refs(self, updates: dict[str, str | None], expected: str = "") -> None:
        """Move refs of the user's all in one step, if the first of them is at `expected` or that is empty."""
        lines = [f"update {name} {commit}" for name, commit in updates.items() if commit]
        if lines:
            lines[0] = f"{lines[0]} {expected}".rstrip()
            command = "update-ref", "--no-deref", "-m", _REFLOG_MESSAGE, "--stdin"
            await self.users.folder.pipe(*command, input=os.fsencode("\n".join([*lines, ""])))
