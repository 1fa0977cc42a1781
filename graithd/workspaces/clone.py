"""A sandboxed session's own repository, and the way that its branch comes back to the user's.

In a linked worktree an agent either could not rebase, or could edit the hooks and config that the user runs.
"""

import asyncio
import contextlib
import os
import shlex
import shutil
from collections.abc import Callable
from pathlib import Path

from graithd.workspaces import gitconfig
from graithd.workspaces.furnishing import INCLUDES, NOT_IGNORED, furnish_clone
from graithd.workspaces.git import CONFINED_SILENCE_LIMIT, GitRunner, Step
from graithd.workspaces.repository import checkout_holding, is_ancestor, is_being_rebased
from graithd.workspaces.workspace import Workspace, remove_tree

_QUIET_FETCH = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules"
_PATIENT = Step("", lambda _: None, CONFINED_SILENCE_LIMIT)


class Clone:
    def __init__(self, git: GitRunner, confined: GitRunner, workspace: Workspace) -> None:
        """`git` is for the user's repository, and `confined` for whatever an agent could have written."""
        assert workspace.repo
        self._git = git
        self._confined = confined
        self._workspace = workspace
        self._repo = workspace.repo
        self._admin = os.path.join(workspace.path, ".git")
        self._refs = f"refs/graith/{os.path.basename(workspace.path)}"
        self._branch = f"refs/heads/{workspace.branch}"
        self._fetched = f"{self._refs}/heads/{workspace.branch}"
        # Where graith last put the user's branch. It goes for good once the user has moved that.
        self._synced = f"{self._refs}/synced"

    async def make(self, report: Callable[[str], None], commit: str | None) -> None:
        """With the user's refs, settings and `commit`, and no files yet. It shares nothing with theirs."""
        git, repo, tree = self._git, self._repo, Path(self._workspace.path)
        admin, step = Path(self._admin), Step("Cloning", report)
        tree.mkdir(parents=True)
        if commit:
            await self._download(commit, step)
        options = "--quiet", "--bare", "--no-hardlinks", "--dissociate", "--template="
        await git.run(
            tree, "-c", "clone.defaultRemoteName=origin", "clone", *options, repo.git_dir, ".git", step=step
        )
        await git.run(tree, "config", "--file", ".git/config", "--remove-section", "remote.origin")
        settings = [("core.bare", "false"), ("core.logallrefupdates", "true")]
        if not await git.with_hooks().ask(repo.path, "config", "core.hooksPath"):
            settings.append(("core.hookspath", os.path.join(repo.git_dir, "hooks")))
        with (admin / "config").open("ab") as config:
            config.write(gitconfig.render(settings + await gitconfig.read_local(git, repo.path)))
        (admin / "info").mkdir(exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(Path(repo.git_dir, "info/exclude"), admin / "info/exclude")
        wanted = filter(None, ["+refs/remotes/*:refs/remotes/*", commit])
        await git.run(tree, "fetch", *_QUIET_FETCH, repo.git_dir, *wanted, step=step)
        if default := await git.ask(repo.path, "symbolic-ref", "--quiet", "refs/remotes/origin/HEAD"):
            await git.run(tree, "symbolic-ref", "refs/remotes/origin/HEAD", default)

    async def check_out(self, commit: str, report: Callable[[str], None]) -> list[str]:
        """Confined, since the commit may be an agent's, and hold a hook or a filter that the config names.

        Returns warnings.
        """
        warnings = await furnish_clone(self._git, self._workspace, commit, report)
        git, tree = self._confined.with_env(GIT_LFS_SKIP_SMUDGE="1"), self._workspace.path
        options = "--quiet", "--force", "--no-track", "--no-recurse-submodules"
        checkout = "checkout", *options, "-B", str(self._workspace.branch), commit
        await git.run(tree, *checkout, step=Step("Checking out", report))
        if os.path.isfile(os.path.join(self._repo.path, INCLUDES)) and await git.run(tree, "clean", "-ffd"):
            warnings.append(NOT_IGNORED)
        return warnings

    async def sync(self) -> bool:
        """Whether the user's branch now has all that the clone's has."""
        git, repo = self._git, self._repo.path
        wanted = await self._clones_tip()
        source = f"--upload-pack={self._serving('upload-pack')}", self._admin
        await git.run(
            repo,
            "fetch",
            *_QUIET_FETCH,
            "--prune",
            *source,
            f"+refs/heads/*:{self._refs}/heads/*",
            step=_PATIENT,
        )
        agents, users, synced = await self._tips()
        if wanted != agents and wanted == await self._clones_tip():
            return False  # Git skips a branch that has a new shallow root, and reports success.
        if not agents or users == agents:
            return True
        untouched = users in (None, synced)
        if not untouched:
            await git.run(repo, "update-ref", "-d", self._synced)
            if await self._contains(str(users), agents):
                return True
        if not (untouched or await self._contains(agents, str(users))) or await self._is_in_use():
            return False
        await git.run(repo, "update-ref", self._branch, agents, users or "")
        if untouched:
            await git.run(repo, "update-ref", self._synced, agents)
        return True

    async def news(self) -> list[str]:
        """Refspecs for what the agent should see of the user's work: its base, and commits on its branch."""
        base = f"refs/heads/{self._workspace.base_branch}"
        tip, users, synced = await self._tips(base, self._branch, self._synced)
        moved = [f"+{users}:refs/remotes/local/{self._workspace.branch}"] if users and users != synced else []
        return moved + ([f"{tip}:{base}"] if tip and tip != self._workspace.base_commit else [])

    async def deliver(self, news: list[str]) -> None:
        """The clone's base is only fast-forwarded, so this may be refused."""
        receive = self._serving("-c", "receive.autogc=false", "receive-pack")
        options = "--quiet", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"
        target = f"--receive-pack={receive}", self._admin
        await self._git.run(
            self._repo.path, "-c", "push.pushOption=", "push", *options, *target, *news, step=_PATIENT
        )

    async def keep_other_branches(self, since: float) -> None:
        """Those that the agent has committed on, whose commits the user would otherwise lose."""
        git, repo, heads = self._git, self._repo.path, f"{self._refs}/heads/"
        listing = await git.run(repo, "for-each-ref", "--format=%(refname) %(committerdate:unix)", heads)
        for ref, _, time in (line.partition(" ") for line in listing.split("\n")):
            is_own = ref == self._fetched
            if not (self._workspace.borrowed if is_own else time.isdigit() and int(time) >= int(since)):
                continue
            if tip := await git.run(repo, "rev-list", "-1", ref, "--not", "--branches", "--remotes"):
                name = f"{self._workspace.branch}-{tip[:8] if is_own else ref.removeprefix(heads)}"
                await git.run(repo, "update-ref", f"refs/heads/{name}", ref)

    async def users_own_tip(self) -> str | None:
        """Of the session's branch in the user's repository, unless graith put it there."""
        _, users, synced = await self._tips()
        return users if users != synced else None

    async def last_fetched(self) -> str | None:
        return await self._git.commit_of(self._repo.path, self._fetched)

    async def withdraw_branch(self) -> None:
        """Unless the user has made it theirs."""
        _, ours, synced = await self._tips()
        if ours and ours == synced and not self._workspace.borrowed:
            await self._git.ask(self._repo.path, "branch", "-D", str(self._workspace.branch))

    async def forget(self) -> None:
        listing = await self._git.pipe(
            self._repo.path, "for-each-ref", "--format=delete %(refname)", self._refs
        )
        await self._git.pipe(self._repo.path, "update-ref", "--stdin", input=listing)

    async def discard(self) -> None:
        await asyncio.to_thread(remove_tree, self._workspace.path)
        if self._repo.exists:
            await self.withdraw_branch()
            await self.forget()

    def _serving(self, *args: str) -> str:
        """The shell command for the clone's end of a fetch or push."""
        confined = self._confined
        assert confined.confine
        variables = [f"{name}={value}" for name, value in confined.env.items()]
        return shlex.join(["env", "-i", *variables, *confined.confine(confined.env), "git", *args])

    async def _download(self, commit: str, step: Step) -> None:
        """A partial clone may lack its files, and the checkout has no network. A diff fetches them all."""
        git, repo = self._git, self._repo.path
        if await git.ask(repo, "config", "--get-regexp", r"^remote\..*\.promisor$"):
            nothing = await git.run(repo, "hash-object", "-t", "tree", os.devnull)
            await git.run(repo, "diff-tree", "-r", "--shortstat", nothing, commit, step=step)

    async def _clones_tip(self) -> str | None:
        return await self._confined.commit_of(self._workspace.path, self._branch)

    async def _tips(self, *names: str) -> list[str | None]:
        names = names or (self._fetched, self._branch, self._synced)
        listing = await self._git.run(
            self._repo.path, "for-each-ref", "--format=%(refname) %(objectname)", *names
        )
        tips = dict(line.split(" ") for line in listing.split("\n") if line)
        return [tips.get(name) for name in names]

    async def _contains(self, commit: str, other: str) -> bool:
        return await is_ancestor(self._git, self._repo, other, commit)

    async def _is_in_use(self) -> bool:
        return is_being_rebased(self._repo, self._branch) or bool(
            await checkout_holding(self._git, self._repo, self._branch)
        )
