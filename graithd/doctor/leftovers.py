"""Folders and branches that no session has. `--fix` removes only those that hold no work of their own."""

import contextlib
import functools
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from graithd.doctor.examination import Found, Installation, output_of
from graithd.doctor.files import in_words, size_of, stored_records
from graithd.sessions.settings import username
from graithd.workspaces.workspace import remove_tree
from graithd.workspaces.worktree import branch_name, tree_of
from protocol.config.schema import expand
from protocol.errors import GraithError
from protocol.paths import tilde

_ID = "[0-9a-f]{8}"
# From a full commit id, which people seldom type; or for a clone, with no message.
_BEGUN_BY_US = re.compile(r"^\[(branch: Created from [0-9a-f]{40,})?\]\Z", re.M)


def leftovers(installation: Installation) -> Iterator[Found]:
    paths = installation.paths
    # Listed before the state is read: a session is recorded before anything is made for it.
    kept = paths.scratch, paths.trash, paths.sandboxes, paths.output
    folders = [*paths.worktrees.glob("*/*/*"), *(folder for parent in kept for folder in parent.glob("*"))]
    repositories = _repositories(installation)
    branches = [(repo, name) for repo in repositories for name in _branches(installation, repo)]
    entries = [entry for repo in repositories for entry in repo.glob("worktrees/*")]
    try:
        known = {record.id for record in stored_records(paths)}
    except GraithError:
        yield Found("warning", "not looked for, since the state cannot be read", "mend that first")
        return
    names = [
        folder.name for folder in folders
    ]  # Output stays for as long as anything else of its session does.
    found = [
        *(
            _folder(each, each.parent == paths.output and names.count(each.name) == 1)
            for each in folders
            if _is_stray(each.name, known)
        ),
        *(
            _entry(each)
            for each in entries
            if _is_stray(each.name, known) and _is_gone(each, paths.worktrees)
        ),
        *(_branch(repo, name) for repo, name in branches if _is_stray(name[-8:], known)),
    ]
    yield from found or [Found("ok", "no folder or branch has lost its session")]


def _is_stray(name: str, known: set[str]) -> bool:
    return bool(re.fullmatch(_ID, name)) and name not in known


def _is_gone(entry: Path, ours: Path) -> bool:
    return bool((tree := tree_of(entry)) and tree.is_relative_to(ours) and not tree.exists())


def _repositories(installation: Installation) -> list[Path]:
    """The git folders of those that sessions are in, and of the one that this is run in."""
    found = set[str]()
    with contextlib.suppress(GraithError):
        records = stored_records(installation.paths)
        found |= {record.workspace.repo.git_dir for record in records if record.workspace.repo}
    with contextlib.suppress(GraithError, OSError):
        if not Path.cwd().is_relative_to(installation.paths.data):  # A sandbox's clone is not to be obeyed.
            found.add(output_of("git", "rev-parse", "--path-format=absolute", "--git-common-dir"))
    return sorted({Path(each).resolve() for each in found if os.path.isdir(each)})


def _git(repo: Path, *args: str) -> str:
    return output_of("git", f"--git-dir={repo}", *args)


def _branches(installation: Installation, repo: Path) -> list[str]:
    """That graith made, by their name and by how their reflog begins, and that are not checked out."""
    prefix = expand(installation.config.branch_prefix, {"username": username(installation.config)})
    pattern = re.escape(branch_name(prefix, "NAME", "ID")).replace(
        "/", "[/-]"
    )  # A dash if a branch was in the way.
    pattern = pattern.replace(r"NAME\-ID", f"(?:[^/]+-)?{_ID}")
    listing = _git(repo, "for-each-ref", "--format=%(refname:strip=2) %(worktreepath)", "refs/heads")
    rows = (row.partition(" ") for row in listing.splitlines())
    named = (name for name, _, tree in rows if re.fullmatch(pattern, name) and not os.path.isdir(tree))
    return [name for name in named if _BEGUN_BY_US.search(_git(repo, "reflog", "--format=[%gs]", name, "--"))]


def _folder(folder: Path, is_output: bool) -> Found:
    cause = f"{tilde(folder)} ({in_words(size_of(folder))}) belongs to no session"
    if folder.is_dir() and not any(folder.iterdir()):
        return Found("warning", cause, "it is empty, so remove it", folder.rmdir)
    if is_output:
        return Found(
            "warning",
            cause,
            "it holds only terminal output and costs, so remove it",
            functools.partial(remove_tree, folder),
        )
    return Found("warning", cause, "it may hold work: take what you need, and then remove it")


def _entry(entry: Path) -> Found:
    cause = (
        f"{tilde(entry.parents[1])} lists the worktree {entry.name}, which is gone and belongs to no session"
    )
    if (entry / "HEAD").read_text(errors="replace").startswith("ref:") and not (entry / "modules").exists():
        return Found(
            "warning", cause, "run `git worktree prune` there", functools.partial(remove_tree, entry)
        )
    return Found(
        "warning", cause, "it may have commits on no branch: see `git worktree list`, and then prune it"
    )


def _branch(repo: Path, name: str) -> Found:
    commit = _git(repo, "rev-parse", "--short", f"refs/heads/{name}")
    cause = f"the branch {name} ({commit}) in {tilde(repo).removesuffix('/.git')} belongs to no session"
    holders = _git(
        repo,
        "for-each-ref",
        "--format=%(refname)",
        f"--contains=refs/heads/{name}",
        "refs/heads",
        "refs/remotes",
    )
    if any(not re.search(f"{_ID}$", holder) for holder in holders.split()):
        fix = functools.partial(_git, repo, "branch", "-D", "--", name)
        return Found("warning", cause, "its commits are on another branch, so delete it", fix)
    return Found(
        "warning", cause, f"it has commits of its own: merge it, or `git branch -D {shlex.quote(name)}`"
    )
