"""Runs the user's commit hooks on a commit that is on no branch yet.

The hooks see the session's files, and a temporary git folder. So whatever they stage or stash never reaches
the session's index or the user's repository.
"""

import os
import shlex
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from graithd.workspaces.git import gitconfig
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.object_store import copy_objects, make_store, with_store
from graithd.workspaces.git.runner import GRAITH_IDENTITY, GitError, GitStep
from protocol.errors import GraithError

MESSAGE_HOOKS = "prepare-commit-msg", "commit-msg"
ALL_HOOKS = "pre-commit", *MESSAGE_HOOKS

# lint-staged unsets GIT_DIR and keeps GIT_INDEX_FILE. It would stash in the user's repository, which lacks
# the objects of that index. So the hooks get a `git` wrapper that uses the git folder of that index.
_GIT_WRAPPER = """#!/bin/sh
if [ -z "$GIT_DIR" ] && [ "$GIT_INDEX_FILE" = {git_dir}/index ]; then
    export GIT_DIR={git_dir} GIT_WORK_TREE={tree}
fi
exec {git} "$@"
"""


class HookRefused(GraithError):
    def __init__(self, hook: str, error: GitError) -> None:
        outcome = "refused the commit" if error.status else f"gave {error.cause}"
        hint = "give another message with -m" if hook in MESSAGE_HOOKS else ""
        super().__init__("hook_refused", f"the {hook} hook {outcome}", hint)
        self.output = error.output
        self.agent_can_mend = True  # The agent could fix what the hook reports, and make the commit itself.


@dataclass
class CommitHooks:
    """Runs the user's commit hooks on a session's files, with a temporary git folder in place of its own."""

    session: GitDir  # The session's checkout, with a runner that has the agent's environment and sandbox.
    admin_dir: str  # The git folder of the session's checkout.
    common_dir: str  # The git folder that has the checkout's config and objects.
    folder: Path  # The folder of the hooks.
    user_repo: GitDir  # The user's repository, with a runner that writes to `store`.
    store: Path
    report: Callable[[str], None]

    async def run(self, hooks: tuple[str, ...], draft: str, head: str, branch: str | None) -> str:
        """Run `hooks` on the commit `draft`. Return a commit with the files and message that they leave."""
        if not (present := [name for name in hooks if os.access(self.folder / name, os.X_OK)]):
            return draft
        tree, private = str(self.session.cwd), await self._make_git_dir(draft, head, branch)
        git = self.session.git.with_access(private).with_index(private / "index")
        git = git.with_env(GIT_DIR=str(private), GIT_WORK_TREE=tree, GIT_EDITOR=":")
        git = git.with_config({"lfs.storage": str(private / "lfs"), "core.safecrlf": "false"})
        await git.run(tree, "read-tree", draft)
        # A sparse checkout lacks some files.
        if absent := await git.pipe(tree, "ls-files", "--deleted", "-z"):
            await git.pipe(tree, "update-index", "--skip-worktree", "-z", "--stdin", input=absent)
        await git.query(tree, "update-index", "-q", "--refresh")
        message = str(private / "COMMIT_EDITMSG")
        arguments = {"pre-commit": [], "prepare-commit-msg": [message, "message"], "commit-msg": [message]}
        with_hooks = git.with_config({"core.hooksPath": str(self.folder)})
        for name in present:
            step = GitStep(f"Waiting for the {name} hook", self.report)
            # `git hook run` would put git's own folder first on the PATH, before the wrapper.
            wrappers, hook = shlex.quote(str(private / "bin")), shlex.quote(str(self.folder / name))
            runner = with_hooks.with_config({"alias.graith-hook": f'!PATH={wrappers}:"$PATH" >&2 {hook}'})
            try:
                await runner.run(tree, "graith-hook", *arguments[name], step=step)
            except GitError as error:
                raise HookRefused(name, error) from None
        files = await git.run(tree, "write-tree", "--missing-ok")
        options = "--no-gpg-sign", "-p", head, "-F", message
        commit = await git.with_env(**GRAITH_IDENTITY).run(tree, "commit-tree", *options, files)
        await copy_objects(
            GitDir(git, self.session.cwd, private), self.user_repo, self.store, commit, f"^{head}"
        )
        return commit

    async def _make_git_dir(self, draft: str, head: str, branch: str | None) -> Path:
        """Make the temporary git folder that the hooks see.

        All of it is written before any hook runs, since a hook could replace a path in it with a link to
        anywhere.
        """
        private, user_repo = make_store(self.store), self.user_repo
        target = user_repo.using(with_store(user_repo.git, private))
        await copy_objects(user_repo, target, self.store, draft, f"^{head}")
        (private / "objects/info").mkdir(exist_ok=True)
        (private / "refs").mkdir()
        self._write_git_wrapper(private)
        listing = (
            "for-each-ref",
            "--format=%(objectname) %(refname)",
            "refs/heads",
            "refs/remotes",
            "refs/tags",
        )
        settings = [
            ("include.path", os.path.join(self.common_dir, "config")),
            ("core.repositoryformatversion", "1"),
            ("core.bare", "false"),
            ("core.sparsecheckout", "false"),
            ("extensions.objectformat", "sha256" if len(head) == 64 else "sha1"),
        ]
        message = await user_repo.pipe("show", "-s", "--no-show-signature", "--format=format:%B", draft)
        files = {
            "objects/info/alternates": os.fsencode(os.path.join(self.common_dir, "objects") + "\n"),
            "HEAD": os.fsencode(f"ref: refs/heads/{branch}\n" if branch else f"{head}\n"),
            "packed-refs": await self.session.pipe(*listing),
            "config": gitconfig.render(settings),
            "COMMIT_EDITMSG": message,
        }
        for name, content in files.items():
            (private / name).write_bytes(content)
        for git_dir, name in (
            (self.common_dir, "info"),
            (self.common_dir, "shallow"),
            (self.admin_dir, "git-crypt"),
        ):
            if os.path.lexists(source := os.path.join(git_dir, name)):
                (private / name).symlink_to(source)
        return private

    def _write_git_wrapper(self, private: Path) -> None:
        program = shutil.which("git", path=self.session.git.env.get("PATH")) or shutil.which("git")
        paths = {"git_dir": private, "tree": self.session.cwd, "git": program}
        script = _GIT_WRAPPER.format_map({name: shlex.quote(str(path)) for name, path in paths.items()})
        (private / "bin").mkdir()
        (private / "bin/git").write_bytes(os.fsencode(script))
        (private / "bin/git").chmod(0o700)
