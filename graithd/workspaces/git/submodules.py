"""Reads a commit's submodules, and finds the repositories and the remotes that hold their commits."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from graithd.workspaces.git.git_dir import GitDir, object_folders
from graithd.workspaces.git.runner import GitRunner
from protocol.errors import GraithError

_GITLINK = re.compile(r"(?:^|(?<=\0))160000 (?:commit )?([0-9a-f]+)(?: 0)?\t([^\0]*)")
# Group 1 keeps a record's last file mode, which is the new one.
_DIFF_RECORD = re.compile(r":+(?:(\d{6}) )+[^\0]*\0([^\0]*)\0|(\w+)\0")


class Submodule(NamedTuple):
    path: str
    commit: str
    name: str
    url: str  # This is the URL in .gitmodules, or "" if that has no entry for the path.
    is_optional: bool = False  # Git leaves a submodule with `update = none` out of a clone.


class RepositoryLocation(NamedTuple):
    """A repository's git folder and checkout. Its submodules' repositories are below one of the two."""

    git_dir: Path
    tree: Path

    def of_submodule(self, module: Submodule) -> list["RepositoryLocation"]:
        """Return the repositories of a submodule that exist here, in the order in which to try them.

        The places are `.git` in the submodule's folder, git's `modules` folder, and the one from `fallback`.
        """
        tree = self.tree / module.path
        git_dirs = tree / ".git", self.git_dir / "modules" / module.name, self.fallback(module).git_dir
        return [RepositoryLocation(git_dir, tree) for git_dir in git_dirs if os.path.isfile(git_dir / "HEAD")]

    async def of_users_submodule(self, git: GitRunner, module: Submodule) -> list["RepositoryLocation"]:
        """Return the existing repositories of a submodule of the user's repository.

        An agent may have chosen the path, so a `.git` folder there counts only if the user tracks it as a
        submodule.
        """
        found = self.of_submodule(module)
        if found and found[0].git_dir == found[0].tree / ".git":
            tracked = await read_submodules(GitDir.at(git, self.git_dir), None)
            if not any(each.path == module.path for each in tracked):
                return found[1:]
        return found

    def fallback(self, module: Submodule) -> "RepositoryLocation":
        """Return where graith keeps the commits of a submodule that the user has not checked out."""
        git_dir = self.git_dir / "graith/modules" / f"{quote(os.fsencode(module.name), safe='')}.git"
        return RepositoryLocation(git_dir, self.tree / module.path)

    @property
    def is_fallback(self) -> bool:
        return self.git_dir.parent.match("graith/modules")


async def read_submodules(folder: GitDir, commit: str | None) -> list[Submodule]:
    """Return the submodules of a commit, or those of the index if `commit` is None."""
    listing = ("ls-tree", "-r", "-z", "--full-tree", commit) if commit else ("ls-files", "--stage", "-z")
    if not (links := _GITLINK.findall(await folder.run(*listing))):
        return []
    entries: defaultdict[str, dict[str, str]] = defaultdict(dict)
    if blob := await folder.query("rev-parse", "--verify", "--quiet", f"{commit or ''}:.gitmodules"):
        for line in (await folder.run("config", "--no-includes", "--blob", blob, "--list", "-z")).split("\0"):
            if found := re.fullmatch(r"submodule\.(.+)\.(\w+)\n((?s:.*))", line):
                entries[found[1]][found[2]] = found[3]
    names = {entry.get("path"): name for name, entry in entries.items()}
    modules = []
    for pin, path in links:
        entry = entries[names[path]] if path in names else {}
        is_optional = entry.get("update") == "none"
        modules.append(Submodule(path, pin, names.get(path, path), entry.get("url", ""), is_optional))
    _check_names(modules)
    return modules


def _check_names(modules: list[Submodule]) -> None:
    """Raise an error for an unsafe submodule name, path or URL.

    Names become paths that git opens outside any sandbox, and a commit can hold any text there.
    """
    folded = {module.name.casefold() for module in modules}
    for module in modules:
        parts = re.split(r"[/\\]", f"{module.name}/{module.path}".casefold())
        is_inside_another = any(str(each) in folded for each in Path(module.name.casefold()).parents)
        if is_inside_another or {"", ".", "..", ".git"} & set(parts) or module.url.startswith("-"):
            cause = f"the submodule {module.path!r} has a name, a path or a URL that git does not allow"
            raise GraithError("submodule", cause, "correct .gitmodules")


async def pinned_in(folder: GitDir, *revisions: str) -> list[Submodule]:
    """Return a `Submodule`, with its new commit, for each time that `revisions` add or update a submodule."""
    if not (commits := await folder.pipe("rev-list", "--missing=allow-any", *revisions, "--")):
        return []
    options = "--stdin", "-r", "-c", "--raw", "--root", "-z", "--no-renames", "--ignore-submodules=none"
    moved: defaultdict[str, set[str]] = defaultdict(set)
    commit = ""
    changes = os.fsdecode(await folder.pipe("diff-tree", *options, input=commits))
    for mode, path, header in _DIFF_RECORD.findall(changes):
        commit = header or commit
        if mode == "160000":
            moved[commit].add(path)
    found = [x for each in moved for x in await read_submodules(folder, each) if x.path in moved[each]]
    return list(dict.fromkeys(found))


async def remote_url(folder: GitDir) -> str:
    """Return the URL that the relative URLs of a repository's submodules are resolved against."""
    remotes = await folder.remotes()
    url = await folder.query("config", f"remote.{remotes[0]}.url") if remotes else None
    return url if url and ":" in url else os.path.normpath(folder.cwd / (url or ""))


def resolve_url(url: str, parent_url: str) -> str:
    if not url.startswith(("./", "../")):
        return url
    parent_url, separator = parent_url.rstrip("/"), "/"
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == ".." and (found := re.fullmatch(r"(.*)([/:])[^/:]*", parent_url)):
            parent_url, separator = found[1], found[2]
    return f"{parent_url}{separator}{url}".rstrip("/")


def borrowed_folders(git_dir: Path) -> list[Path]:
    """Return the object folders that a trial reads: the repository's, and those of all its submodules."""
    return [
        folder for each in (git_dir, *_module_folders(git_dir / "modules")) for folder in object_folders(each)
    ]


def _module_folders(folder: Path) -> Iterator[Path]:
    for child in folder.glob("*/"):
        if (child / "HEAD").is_file():
            yield child
            yield from _module_folders(child / "modules")
        elif not child.is_symlink():
            yield from _module_folders(child)
