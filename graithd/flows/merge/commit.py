"""Makes commits on a session's behalf, which go through the person's git hooks and signing."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from graithd.sessions.commits import SessionWork
from graithd.sessions.scripts import git_as_session
from graithd.workspaces.changes.snapshot import check_committable
from graithd.workspaces.changes.uncommitted import TreeChanges
from graithd.workspaces.git.git_dir import GitDir
from graithd.workspaces.git.runner import GRAITH_IDENTITY
from graithd.workspaces.merging.commit_hooks import ALL_HOOKS, MESSAGE_HOOKS, CommitHooks, HookRefused
from graithd.workspaces.merging.push import hooks_folder
from protocol.text import counted, listed

MAX_SUBJECT = 72
MAX_LISTED = 50

_VERBS = {"A": "add", "M": "change", "T": "change", "D": "remove"}


@dataclass
class Committer:
    work: (
        SessionWork  # The work must have a temporary store, where the commits stay until the merge succeeds.
    )
    marker: str
    report: Callable[[str], None]

    async def commit_uncommitted(self, head: str, changes: TreeChanges, message: str | None) -> str:
        """Return a commit of all the session's files, on no branch yet, or `head` if they match it."""
        check_committable(changes)
        merger, files = self.work.merger, await self.work.commit_files(changes)
        if await merger.tree(files) == await merger.tree(head):
            return head
        draft = await self._draft(files, message or await self._describe(head, files), head)
        draft = await (await self._hooks()).run(ALL_HOOKS, draft, head, changes.branch)
        return await merger.commit(await merger.tree(draft), await merger.show(draft, "%B"), head)

    async def approve_message(self, head: str, *candidates: str) -> str:
        """Return the first of the commit messages that the git hooks accept, with any edits that they make.

        This raises `HookRefused` if they accept none.
        """
        hooks, branch = await self._hooks(), self.work.record.workspace.branch
        try:
            draft = await hooks.run(MESSAGE_HOOKS, await self._draft(head, candidates[0], head), head, branch)
        except HookRefused as error:
            if len(candidates) > 1:
                return await self.approve_message(head, *candidates[1:])
            error.agent_can_mend = False
            raise
        return await self.work.merger.show(draft, "%B")

    async def put_on_branch(self, head: str, commit: str) -> str | None:
        """Move the session's branch from `head` to `commit`, and leave its files as they are.

        Whatever the session has written since the commit shows as uncommitted. If the index has versions of
        files that are in neither commit, they are saved as a commit in the reflog, which is returned.
        """
        git, tree = self.work.tree_git, self.work.record.workspace.path

        async def staged_against(other: str) -> set[str]:
            options = "--cached", "--name-only", "-z", "--diff-filter=d", "--ita-invisible-in-index"
            return set((await git.run(tree, "diff-index", *options, other, "--")).split("\0")[:-1])

        await self.work.import_commit(commit, head)
        staged = None
        if await staged_against(head) & await staged_against(commit):
            options = "--no-gpg-sign", "-p", head, "-m", "Staged before gr merge --commit"
            index = await git.run(tree, "write-tree", "--missing-ok")
            staged = await git.with_env(**GRAITH_IDENTITY).run(tree, "commit-tree", *options, index)
            await git.run(
                tree, "update-ref", "--create-reflog", "-m", "staged versions", "HEAD", staged, head
            )
        await git.run(tree, "update-ref", "-m", "gr merge --commit", "HEAD", commit, staged or head)
        await git.run(tree, "reset", "--quiet")
        return staged

    async def _hooks(self) -> CommitHooks:
        work, tree = self.work, self.work.record.workspace.path
        session = GitDir(git_as_session(work.session, self.marker), Path(tree), Path(work.admin_dir))
        folder = Path(tree, await hooks_folder(work.git, work.repo))
        return CommitHooks(
            session,
            work.admin_dir,
            work.git_dir,
            folder,
            work.repo_with_store,
            work.required_store,
            self.report,
        )

    async def _draft(self, files_of: str, message: str, parent: str) -> str:
        """Return an unsigned commit for the git hooks to look at, with the files of the commit `files_of`."""
        git, text = self.work.merger.git.with_env(**GRAITH_IDENTITY), os.fsencode(message.strip() + "\n")
        options = "--no-gpg-sign", "-p", parent, f"{files_of}^{{tree}}"
        return (await git.pipe(self.work.repo.path, "commit-tree", *options, input=text)).decode().strip()

    async def _describe(self, head: str, files: str) -> str:
        """Return a commit message that lists the files that differ between the commits `head` and `files`."""
        record = self.work.record
        fields = (await self.work.merger.run("diff-tree", "-r", "--name-status", "-z", head, files)).split(
            "\0"
        )
        changed = [(_VERBS[status], path) for status, path in zip(fields[:-1:2], fields[1::2], strict=True)]
        by_verb = {verb: [path for each, path in changed if each == verb] for verb, _ in sorted(changed)}
        subject = "; ".join(f"{verb} {listed(paths)}" for verb, paths in by_verb.items())
        if len(f"{record.name}: {subject}") > MAX_SUBJECT or not subject.isprintable():
            subject = "; ".join(f"{verb} {counted(len(paths), 'file')}" for verb, paths in by_verb.items())
        lines = [f"- {verb} {path}" for verb, path in changed[:MAX_LISTED]]
        summary = [record.summary.text] if record.summary else []
        return "\n\n".join([f"{record.name}: {subject}", *summary, "\n".join(lines)])
