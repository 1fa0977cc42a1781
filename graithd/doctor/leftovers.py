"""Folders and branches that no session has. `--fix` removes only those that hold no work of their own."""

import contextlib
import functools
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from graithd.doctor.examination import Found, Installation, current_git_dir, git_output
from graithd.doctor.files import in_words, size_of, stored_records
from graithd.state.settings import username
from graithd.workspaces.private_refs import KEPT
from graithd.workspaces.trash import SUFFIX
from graithd.workspaces.workspace import remove_tree
from graithd.workspaces.worktree import branch_name, tree_of
from protocol.config.schema import expand
from protocol.errors import GraithError
from protocol.paths import tilde
from protocol.text import counted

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
    refs = {repo: _graith_refs(repo) for repo in repositories}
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
        *(
            _refs(repo, owner)
            for repo in repositories
            for owner in sorted({ref.split("/")[2] for ref in refs[repo]})
            if _is_stray(owner, known)
        ),
    ]
    yield from found or [Found("ok", "no folder or branch has lost its session")]
    for repo in repositories:
        if count := sum(ref.startswith(f"{KEPT}/") for ref in refs[repo]):
            yield _kept(repo, count)


def _is_stray(name: str, known: set[str]) -> bool:
    return bool(re.fullmatch(_ID, name := name.removesuffix(SUFFIX))) and name not in known


def _is_gone(entry: Path, ours: Path) -> bool:
    return bool((tree := tree_of(entry)) and tree.is_relative_to(ours.resolve()) and not tree.exists())


def _repositories(installation: Installation) -> list[Path]:
    """The git folders of those that sessions are in, and of the one that this is run in."""
    found = set[str]()
    with contextlib.suppress(GraithError):
        records = stored_records(installation.paths)
        found |= {record.workspace.repo.git_dir for record in records if record.workspace.repo}
    if here := current_git_dir(installation.paths):
        found.add(str(here))
    return sorted({Path(each).resolve() for each in found if os.path.isdir(each)})


def _graith_refs(repo: Path) -> list[str]:
    return git_output(repo, "for-each-ref", "--format=%(refname)", "refs/graith").split()


def _refs(repo: Path, session_id: str) -> Found:
    cause = f"the refs under refs/graith/{session_id} in {_named(repo)} belong to no session"
    hint = f"they may hold work: see `git log --glob=refs/graith/{session_id}`, and then delete them"
    return Found("warning", cause, hint)


def _kept(repo: Path, count: int) -> Found:
    refs = counted(count, "ref")
    return Found(
        "ok", f"{_named(repo)} has {refs} from purged sessions: `git for-each-ref {KEPT}` lists them"
    )


def _named(repo: Path) -> str:
    return tilde(repo).removesuffix("/.git")


def _branches(installation: Installation, repo: Path) -> list[str]:
    """That graith made, by their name and by how their reflog begins, and that are not checked out."""
    prefix = expand(installation.config.branch_prefix, {"username": username(installation.config)})
    # A slash became a dash if a branch was in the way.
    pattern = re.escape(branch_name(prefix, "NAME", "ID")).replace("/", "[/-]")
    pattern = pattern.replace(r"NAME\-ID", f"(?:[^/]+-)?{_ID}")
    listing = git_output(repo, "for-each-ref", "--format=%(refname:strip=2) %(worktreepath)", "refs/heads")
    rows = (row.partition(" ") for row in listing.splitlines())
    named = (name for name, _, tree in rows if re.fullmatch(pattern, name) and not os.path.isdir(tree))
    return [
        name
        for name in named
        if _BEGUN_BY_US.search(git_output(repo, "reflog", "--format=[%gs]", name, "--"))
    ]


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
    commit = git_output(repo, "rev-parse", "--short", f"refs/heads/{name}")
    cause = f"the branch {name} ({commit}) in {_named(repo)} belongs to no session"
    holders = git_output(
        repo,
        "for-each-ref",
        "--format=%(refname)",
        f"--contains=refs/heads/{name}",
        "refs/heads",
        "refs/remotes",
    )
    if any(not re.search(f"{_ID}$", holder) for holder in holders.split()):
        fix = functools.partial(git_output, repo, "branch", "-D", "--", name)
        return Found("warning", cause, "its commits are on another branch, so delete it", fix)
    return Found(
        "warning", cause, f"it has commits of its own: merge it, or `git branch -D {shlex.quote(name)}`"
    )
