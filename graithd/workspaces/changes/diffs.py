"""Computes the difference between two trees, as counts of lines or as a patch."""

from typing import NamedTuple

from graithd.workspaces.git.runner import GitRunner, split_names
from protocol.messages.work import FileChange

# The user's diff drivers would be run on an agent's files, and would make a patch that cannot be applied.
_PLAIN = "--no-ext-diff", "--no-textconv", "--no-color", "--no-relative", "--ignore-submodules=none"


class TreeDiff(NamedTuple):
    """The difference between the trees or commits `old` and `new`, in the repository at `folder`."""

    git: GitRunner
    folder: str
    old: str
    new: str
    prefix: str = ""  # The path of a nested repository, with a slash at the end.

    async def stat(self) -> list[FileChange]:
        rows = split_names(await self._run("--no-renames", "--numstat", "-z"))
        prefix = self.prefix.encode(errors="replace").decode()
        return [
            FileChange(
                prefix + path, *(int(count) if count.isdigit() else None for count in (added, removed))
            )
            for added, removed, path in (row.split("\t", 2) for row in rows)
        ]

    async def patch(self, binary: bool) -> bytes:
        # Git puts no prefix on the lines that name a rename.
        renames = ["--no-renames"] if self.prefix else []
        prefixes = f"--src-prefix=a/{self.prefix}", f"--dst-prefix=b/{self.prefix}"
        return await self._run("--submodule=short", *prefixes, *renames, *(["--binary"] if binary else []))

    async def _run(self, *options: str) -> bytes:
        git = self.git.with_config({"core.quotePath": "false"})
        return await git.pipe(self.folder, "diff", *_PLAIN, *options, self.old, self.new, "--")
