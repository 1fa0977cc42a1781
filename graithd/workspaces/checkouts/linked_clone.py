"""Makes the private git folder of a sandboxed worktree, and keeps it in step with the user's side.

One folder of files has two git folders. Its `.git` file names the user's, which is that of an ordinary linked
worktree. The sandbox has the agent's mounted at the same path. Each side has its own HEAD and index, and
`LinkedClone.sync` carries what either side commits or stages to the other.
"""

import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

from graithd.workspaces.checkouts.clone import Clone
from graithd.workspaces.checkouts.divergence import REFUSED, Divergence, held, unmerged
from graithd.workspaces.checkouts.paired_indexes import IndexMover, copy_sparseness, forget_agreed
from graithd.workspaces.checkouts.populate import copy_included
from graithd.workspaces.checkouts.staged_changes import share_staged
from graithd.workspaces.checkouts.users_submodules import UsersSubmodules
from graithd.workspaces.checkouts.users_worktree import UsersHead, UsersWorktree, git_file_content
from graithd.workspaces.checkouts.worktree_guard import add_guard, remove_guard
from graithd.workspaces.git.git_dir import GitDir, copy_git_dir, is_mid_operation, link_objects
from graithd.workspaces.git.repository import checkout_holding, is_being_rebased
from graithd.workspaces.git.runner import GitError, GitRunner, GitStep
from graithd.workspaces.workspace import Workspace, remove_tree, update_file

_INCOMING = "refs/graith/incoming"  # The user's commits arrive at this ref in the private git folder.
_OUTSIDE = "local/outside"  # The agent has a commit of the user's that is on no branch under this name.
_MAX_FETCHES = 3
_REFLOG_MESSAGE = "graith: from the sandbox"


class _AgentsHead(NamedTuple):
    commit: str
    is_on_branch: bool  # Whether it is on the session's branch, rather than on another or detached.
    is_busy: bool  # Whether it was read in the middle of a rebase, a merge or the like.


_UsersState = Literal[
    "following",  # Their HEAD and index follow the agent's.
    "moved",  # They have moved their HEAD, and the agent's is to follow.
    "away",  # They are on another branch or commit, or in a rebase or merge of their own.
    "committed",  # They have a commit that the agent lacks, and that it cannot be given now.
    "reset",  # They have dropped commits that the agent has built on, or cannot drop now.
]


class LinkedClone(Clone):
    """A sandboxed session's repository, whose files are also a linked worktree of the user's repository."""

    def __init__(self, git: GitRunner, confined: GitRunner, workspace: Workspace) -> None:
        super().__init__(git, confined, workspace)
        self.users = UsersWorktree(git, workspace)
        self.submodules = UsersSubmodules(git, confined, workspace)
        self._agents = GitDir(confined, Path(workspace.path), Path(self._admin))
        self._fetched_head = f"{self._refs}/checked-out"
        self._shown = f"{self._refs}/shown"  # The last commit that both sides' HEADs were at.
        self._stranded = f"{self._refs}/stranded"  # The user's detached HEAD, while the agent lacks it.
        self._users_index = IndexMover(self.users.folder, self.users.folder.path)
        self._agents_index = IndexMover(self._agents, self.users.folder.path)

    async def make(self, report: Callable[[str], None], commit: str | None) -> None:
        """Make the private git folder for a worktree that is registered at `commit`, and has no files."""
        await add_guard(self._git, self._workspace)
        await super().make(report, commit)
        self.write_git_file()
        await self._update_refs({self._synced: commit, self._shown: commit})

    async def _make_git_dir(self, own: GitDir, report: Callable[[str], None]) -> None:
        Path(self._workspace.path).mkdir(parents=True, exist_ok=True)
        clone = await copy_git_dir(own, self._agents.path, borrow=True, sandboxed=True)
        await self.borrow_objects()
        (clone.path / "objects/info/alternates").write_bytes(bytes(self._workspace.borrowed_objects) + b"\n")

    async def borrow_objects(self) -> None:
        """Make the links to the user's objects if they are missing, as after the restore of a backup."""
        objects = self._workspace.borrowed_objects
        if objects.is_dir() or not (self._repo.exists and self._agents.path.is_dir()):
            return
        objects.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=objects.parent) as scratch:
            await link_objects(Path(self._repo.git_dir), draft := Path(scratch, "objects"))
            if not objects.is_dir():
                draft.rename(objects)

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

    async def sync(self) -> Divergence | None:
        """Pass commits and staged changes between the two sides. Return None if they are then in step."""
        await self.borrow_objects()
        if not self._workspace.is_intact:
            return Divergence("failed", "its folder or its git folder is missing")
        await self.users.mend(shown := await self.last_shown())
        for index in self._users_index, self._agents_index:
            await index.undo_unfinished()
        agents, is_fetched = await self._fetch_head()
        if not is_fetched:
            return REFUSED
        users = await self.users.head()
        state = await self._users_state(users, agents, shown) if users and agents else "away"
        if users and agents and state == "moved":
            if taken := await self._take_users_commit(users, agents, shown):
                state, agents, shown = "following", taken, users.commit
            else:
                state = "committed"
        is_stranded = state == "committed" and users and not users.is_on_branch
        await self._note_stranded(users.commit if users and is_stranded else None)
        divergence = await self._show(agents, users if state == "following" else None, shown)
        if agents and state == "following":
            # This fails if either side takes its index's lock meanwhile, and the next sync makes up for it.
            with contextlib.suppress(GitError):
                await share_staged(self.users.folder, self._agents, agents.commit, self._transfer)
        elif agents and users and state in ("committed", "reset"):
            forget_agreed(self.users.folder.path)
            divergence = self._describe(state, users, agents)
        elif name := await self.users.new_branch_name():
            way_on = f"`git branch -M {self._workspace.branch}` in its folder names it back"
            divergence = Divergence("renamed", f"{name} does not follow the agent since its rename: {way_on}")
        await self.submodules.update()
        return divergence

    async def pending_updates(self) -> list[str]:
        [stranded] = await self._tips(self._stranded)
        refspecs = [f"+{stranded}:refs/remotes/{_OUTSIDE}"] if stranded else []
        return refspecs + await super().pending_updates()

    async def users_own_tips(self) -> dict[str, str]:
        [stranded] = await self._tips(self._stranded)
        return await super().users_own_tips() | ({_OUTSIDE: stranded} if stranded else {})

    async def keep_other_branches(self, since: float) -> list[str]:
        names = await super().keep_other_branches(since)
        if stranded := (await self._tips(self._stranded))[0]:
            await self._git.run(self._repo.path, "update-ref", f"{self._branch}-{stranded[:8]}", stranded)
            names.append(f"{self._workspace.branch}-{stranded[:8]}")
        return names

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
        is_busy = is_mid_operation(self._agents.path)
        listing = await self._agents.run(
            "for-each-ref", "--format=%(HEAD)%(objectname) %(refname)", "refs/heads"
        )
        refs, head = {}, None
        for line in filter(None, listing.split("\n")):
            commit, _, name = line[1:].partition(" ")
            if name == self._branch or os.path.lexists(self._agents.path / "logs" / name):
                refs[f"{self._refs}/{name.removeprefix('refs/')}"] = commit
            if line.startswith("*"):
                head = _AgentsHead(commit, name == self._branch, is_busy)
        if not head and (detached := await self._confined.commit_of(self._workspace.path, "HEAD")):
            head = _AgentsHead(detached, is_on_branch=False, is_busy=is_busy)
        return head, refs | ({self._fetched_head: head.commit} if head else {})

    async def _fetched_refs(self) -> dict[str, str]:
        options = "--format=%(refname) %(objectname)", f"{self._refs}/heads", self._fetched_head
        listing = await self._git.run(self._repo.path, "for-each-ref", *options)
        return dict(line.split(" ") for line in listing.split("\n") if line)

    async def _users_state(self, users: UsersHead, agents: _AgentsHead, shown: str) -> _UsersState:
        """Tell what the user has done since both sides were at `shown`."""
        if users.commit == shown:
            return "following"
        if users.is_browsing:
            return "away"
        if not users.has_files:
            return "following"
        is_busy = agents.is_busy or is_mid_operation(self._agents.path)
        can_move = users.is_on_branch == agents.is_on_branch and not is_busy
        if can_move and agents.commit == shown:
            return "moved"
        if await self._contains(shown, users.commit):
            kept = await self._git.query(self._repo.path, "merge-base", agents.commit, shown)
            if kept and not await self._contains(users.commit, kept):
                return "reset"
        return "moved" if can_move or await self._contains(agents.commit, users.commit) else "committed"

    def _describe(self, state: _UsersState, users: UsersHead, agents: _AgentsHead) -> Divergence:
        undo = f"or undo yours with `git reset {agents.commit[:12]}` in its folder"
        if state == "reset":
            cause = "your reset dropped commits that the agent still has"
            return Divergence("reset", f"{cause}: drop them in `gr shell` too, {undo}")
        way_on = f"have it merge {f'local/{self._workspace.branch}' if users.is_on_branch else _OUTSIDE}"
        if agents.is_busy:
            way_on = "finish its merge, rebase or bisect in `gr shell`"
        return Divergence("committed", f"the agent lacks a commit of yours: {way_on}, {undo}")

    async def _note_stranded(self, commit: str | None) -> None:
        if [commit] != await self._tips(self._stranded):
            arguments = (self._stranded, commit) if commit else ("-d", self._stranded)
            await self._git.run(self._repo.path, "update-ref", *arguments)

    async def _take_users_commit(
        self, users: UsersHead, agents: _AgentsHead, shown: str
    ) -> _AgentsHead | None:
        """Move the agent's HEAD and index to where the user has moved theirs. The files are there already.

        If both have moved since `shown`, the agent gets a merge. Return its new HEAD, or None on a conflict.
        """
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
            async with self._agents_index.moving(agents.commit, new):
                await copy_sparseness(self.users.folder, self._agents)
                await self._agents.run("update-ref", "-m", "graith: from outside", "HEAD", new, agents.commit)
        is_shared = users.is_on_branch and agents.is_on_branch
        on_branch = {self._fetched: new, self._synced: users.commit} if is_shared else {}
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

    async def _show(
        self, agents: _AgentsHead | None, users: UsersHead | None, shown: str
    ) -> Divergence | None:
        """Move the user's branch to the agent's, and their HEAD and index to the agent's HEAD.

        Their HEAD is on the branch if that is where the agent's is, and is otherwise detached. With no
        `users` it is left alone. Their index is at `shown`. Return None if the branch has the agent's work.
        """
        folder, (tip, theirs, synced) = self.users.folder, await self._tips()
        may_move = tip and (theirs in (None, synced, tip) or await self._contains(tip, str(theirs)))
        follows = tip == theirs or bool(
            may_move and not await self._is_held(by_others=bool(agents and users))
        )
        updates = {self._synced: tip} if follows and tip != synced else {}
        attaches = False
        async with self._users_index.moving(shown, agents.commit if agents and users else shown):
            if agents and users:
                attaches = agents.is_on_branch and follows and not await self._is_held(by_others=True)
                await copy_sparseness(self._agents, folder)
                if not attaches if users.is_on_branch else users.commit != agents.commit:
                    await self._update_refs({"HEAD": agents.commit, self._shown: agents.commit}, users.commit)
                if agents.commit != await self.last_shown():
                    updates[self._shown] = agents.commit
            if follows and tip != theirs:
                await self._update_refs({self._branch: tip, **updates}, theirs or "0" * len(str(tip)))
            else:
                await self._update_refs(updates)
        if users and attaches and not users.is_on_branch:
            await folder.run("symbolic-ref", "-m", _REFLOG_MESSAGE, "HEAD", self._branch)
        if follows or not tip or (theirs and await self._contains(theirs, tip)):
            return None
        return held(self._workspace.branch) if may_move else unmerged(self._workspace.branch)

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
