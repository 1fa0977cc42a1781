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
from graithd.workspaces.git import CONFINED_SILENCE_LIMIT, GitRunner, Step
from graithd.workspaces.workspace import Workspace, remove_tree

_QUIET_FETCH = "--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules"


class Clone:
    def __init__(self, git: GitRunner, confined: GitRunner, workspace: Workspace) -> None:
        """`git` is for the user's repository, and `confined` for whatever an agent could have written."""
        assert workspace.repo
        self._git = git
        self._confined = confined
        self._workspace = workspace
        self._repo = workspace.repo
        self._refs = f"refs/graith/{os.path.basename(workspace.path)}"
        self._branch = f"refs/heads/{workspace.branch}"
        self._fetched = f"{self._refs}/heads/{workspace.branch}"
        # Where graith last put the user's branch. It goes for good once the user has moved that.
        self._synced = f"{self._refs}/synced"

    async def make(self, report: Callable[[str], None], commit: str | None) -> None:
        """With the user's refs, settings and `commit`, and no files yet. It shares nothing with theirs."""
        git, repo, tree = self._git, self._repo, Path(self._workspace.path)
        admin, step = tree / ".git", Step("Cloning", report)
        tree.mkdir(parents=True)
        await git.run(
            tree,
            "clone",
            "-q",
            "--bare",
            "--no-hardlinks",
            "--dissociate",
            "--template=",
            repo.git_dir,
            ".git",
            step=step,
        )
        await git.run(admin, "config", "--remove-section", "remote.origin")
        settings = [("core.bare", "false"), ("core.logallrefupdates", "true")]
        if not await git.ask(repo.path, "config", "core.hooksPath"):
            settings.append(("core.hookspath", os.path.join(repo.git_dir, "hooks")))
        with (admin / "config").open("ab") as config:
            config.write(gitconfig.render(settings + await gitconfig.read_settings(git, repo.path, "local")))
        (admin / "info").mkdir(exist_ok=True)
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(Path(repo.git_dir, "info/exclude"), admin / "info/exclude")
        wanted = filter(None, ["+refs/remotes/*:refs/remotes/*", commit])
        await git.run(
            tree, "-c", "core.hooksPath=/dev/null", "fetch", *_QUIET_FETCH, repo.git_dir, *wanted, step=step
        )
        if default := await git.ask(repo.path, "symbolic-ref", "refs/remotes/origin/HEAD"):
            await git.run(tree, "symbolic-ref", "refs/remotes/origin/HEAD", default)

    async def check_out(self, commit: str, report: Callable[[str], None]) -> None:
        """Confined, since the commit may be an agent's, and hold a hook or a filter that the config names."""
        git, tree = self._confined.with_env(GIT_LFS_SKIP_SMUDGE="1"), self._workspace.path
        options = "--quiet", "--force", "--no-track", "-B", str(self._workspace.branch), commit
        await git.run(
            tree, "-c", "core.hooksPath=/dev/null", "checkout", *options, step=Step("Checking out", report)
        )

    async def sync(self) -> bool:
        """Whether the user's branch now has all that the clone's has."""
        git, repo, confined = self._git, self._repo.path, self._confined
        assert confined.confine
        variables = [f"{name}={value}" for name, value in confined.env.items()]
        upload = shlex.join(["env", "-i", *variables, *confined.confine(confined.env), "git", "upload-pack"])
        source = f"--upload-pack={upload}", os.path.join(self._workspace.path, ".git")
        step = Step("", lambda _: None, CONFINED_SILENCE_LIMIT)
        await git.run(
            repo, "fetch", *_QUIET_FETCH, "--prune", *source, f"+refs/heads/*:{self._refs}/heads/*", step=step
        )
        theirs, ours, synced = await self._tips()
        if not theirs or ours == theirs:
            return True
        untouched = ours in (None, synced)
        if not untouched:
            await git.run(repo, "update-ref", "-d", self._synced)
            if await self._contains(str(ours), theirs):
                return True
        if not (untouched or await self._contains(theirs, str(ours))) or await self._is_checked_out():
            return False
        await git.run(repo, "update-ref", self._branch, theirs, ours or "")
        if untouched:
            await git.run(repo, "update-ref", self._synced, theirs)
        return True

    async def last_fetched(self) -> str | None:
        return await self._git.commit_of(self._repo.path, self._fetched)

    async def withdraw_branch(self) -> None:
        """Unless the user has made it theirs."""
        _, ours, synced = await self._tips()
        if ours and ours == synced:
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

    async def _tips(self) -> list[str | None]:
        names = self._fetched, self._branch, self._synced
        listing = await self._git.run(
            self._repo.path, "for-each-ref", "--format=%(refname) %(objectname)", *names
        )
        tips = dict(line.split(" ") for line in listing.split("\n") if line)
        return [tips.get(name) for name in names]

    async def _contains(self, commit: str, other: str) -> bool:
        return await self._git.ask(self._repo.path, "merge-base", "--is-ancestor", other, commit) is not None

    async def _is_checked_out(self) -> bool:
        return bool(
            await self._git.run(self._repo.path, "for-each-ref", "--format=%(worktreepath)", self._branch)
        )
