"""Finds folders, branches and refs that belong to no session. `--fix` removes only those with no work."""

import contextlib
import functools
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from graithd.doctor.checks.disk import format_size, size_of
from graithd.doctor.checks.state import stored_records
from graithd.doctor.commands import current_git_dir, git_output
from graithd.doctor.context import DoctorContext, DoctorResult
from graithd.state.settings import username
from graithd.workspaces.checkouts.private_refs import KEPT_REFS
from graithd.workspaces.checkouts.worktree import branch_name, worktree_path_of
from graithd.workspaces.trash.base import TRASH_SUFFIX
from graithd.workspaces.workspace import remove_tree
from protocol.config.schema import expand
from protocol.errors import GraithError
from protocol.paths import tilde
from protocol.text import counted

_ID = "[0-9a-f]{8}"
# Graith creates a branch from a full commit id, which people seldom type. A clone's branch has no reflog
# message.
_CREATED_BY_GRAITH = re.compile(r"^\[(branch: Created from [0-9a-f]{40,})?\]\Z", re.M)


def check(context: DoctorContext) -> Iterator[DoctorResult]:
    paths = context.paths
    # Everything is listed before the state is read, because a session is recorded before anything is made for
    # it.
    kept = paths.scratch, paths.trash, paths.sandboxes, paths.output
    folders = [*paths.worktrees.glob("*/*/*"), *(folder for parent in kept for folder in parent.glob("*"))]
    repositories = _repositories(context)
    branches = [(repo, name) for repo in repositories for name in _session_branches(context, repo)]
    entries = [entry for repo in repositories for entry in repo.glob("worktrees/*")]
    refs = {repo: _graith_refs(repo) for repo in repositories}
    try:
        known = {record.id for record in stored_records(paths)}
    except GraithError:
        yield DoctorResult("warning", "not looked for, since the state cannot be read", "fix the state first")
        return
    names = [folder.name for folder in folders]
    found = [
        *(
            _report_folder(each, each.parent == paths.output and names.count(each.name) == 1)
            for each in folders
            if _is_orphaned(each.name, known)
        ),
        *(
            _report_worktree_entry(each)
            for each in entries
            if _is_orphaned(each.name, known) and _is_gone(each, paths.worktrees)
        ),
        *(_report_branch(repo, name) for repo, name in branches if _is_orphaned(name[-8:], known)),
        *(
            _report_refs(repo, owner)
            for repo in repositories
            for owner in sorted({ref.split("/")[2] for ref in refs[repo]})
            if _is_orphaned(owner, known)
        ),
    ]
    yield from found or [DoctorResult("ok", "every folder and branch of graith's belongs to a session")]
    for repo in repositories:
        if count := sum(ref.startswith(f"{KEPT_REFS}/") for ref in refs[repo]):
            yield _report_kept_refs(repo, count)


def _is_orphaned(name: str, known: set[str]) -> bool:
    return bool(re.fullmatch(_ID, name := name.removesuffix(TRASH_SUFFIX))) and name not in known


def _is_gone(entry: Path, ours: Path) -> bool:
    return bool(
        (tree := worktree_path_of(entry)) and tree.is_relative_to(ours.resolve()) and not tree.exists()
    )


def _repositories(context: DoctorContext) -> list[Path]:
    """Return the git folders of the sessions' repositories, and of the one that the doctor is run in."""
    found = set[str]()
    with contextlib.suppress(GraithError):
        records = stored_records(context.paths)
        found |= {record.workspace.repo.git_dir for record in records if record.workspace.repo}
    if here := current_git_dir(context.paths):
        found.add(str(here))
    return sorted({Path(each).resolve() for each in found if os.path.isdir(each)})


def _graith_refs(repo: Path) -> list[str]:
    return git_output(repo, "for-each-ref", "--format=%(refname)", "refs/graith").split()


def _report_refs(repo: Path, session_id: str) -> DoctorResult:
    cause = f"the refs under refs/graith/{session_id} in {_display_path(repo)} belong to no session"
    hint = f"they may hold work: see `git log --glob=refs/graith/{session_id}`, and then delete them"
    return DoctorResult("warning", cause, hint)


def _report_kept_refs(repo: Path, count: int) -> DoctorResult:
    refs = counted(count, "ref")
    return DoctorResult(
        "ok",
        f"{_display_path(repo)} has {refs} from purged sessions: `git for-each-ref {KEPT_REFS}` lists them",
    )


def _display_path(repo: Path) -> str:
    return tilde(repo).removesuffix("/.git")


def _session_branches(context: DoctorContext, repo: Path) -> list[str]:
    """Return the branches that graith made for sessions and that are not checked out.

    They are recognised by their names, and by the first entry of their reflogs.
    """
    prefix = expand(context.config.branch_prefix, {"username": username(context.config)})
    # A slash became a dash if a branch was in the way.
    pattern = re.escape(branch_name(prefix, "NAME", "ID")).replace("/", "[/-]")
    pattern = pattern.replace(r"NAME\-ID", f"(?:[^/]+-)?{_ID}")
    listing = git_output(repo, "for-each-ref", "--format=%(refname:strip=2) %(worktreepath)", "refs/heads")
    rows = (row.partition(" ") for row in listing.splitlines())
    named = (name for name, _, tree in rows if re.fullmatch(pattern, name) and not os.path.isdir(tree))
    return [
        name
        for name in named
        if _CREATED_BY_GRAITH.search(git_output(repo, "reflog", "--format=[%gs]", name, "--"))
    ]


def _report_folder(folder: Path, is_output: bool) -> DoctorResult:
    """Return a warning about a folder that belongs to no session, with a repair if it can hold no work.

    `is_output` is true if it is a session's folder of terminal output, and that session left no other folder.
    """
    cause = f"{tilde(folder)} ({format_size(size_of(folder))}) belongs to no session"
    if folder.is_dir() and not any(folder.iterdir()):
        return DoctorResult("warning", cause, "it is empty, so remove it", folder.rmdir)
    if is_output:
        return DoctorResult(
            "warning",
            cause,
            "it holds only terminal output and costs, so remove it",
            functools.partial(remove_tree, folder),
        )
    return DoctorResult("warning", cause, "it may hold work: take what you need, and then remove it")


def _report_worktree_entry(entry: Path) -> DoctorResult:
    cause = (
        f"{tilde(entry.parents[1])} lists the worktree {entry.name}, which is gone and belongs to no session"
    )
    if (entry / "HEAD").read_text(errors="replace").startswith("ref:") and not (entry / "modules").exists():
        return DoctorResult(
            "warning", cause, "run `git worktree prune` there", functools.partial(remove_tree, entry)
        )
    return DoctorResult(
        "warning", cause, "it may have commits on no branch: see `git worktree list`, and then prune it"
    )


def _report_branch(repo: Path, name: str) -> DoctorResult:
    commit = git_output(repo, "rev-parse", "--short", f"refs/heads/{name}")
    cause = f"the branch {name} ({commit}) in {_display_path(repo)} belongs to no session"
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
        return DoctorResult("warning", cause, "its commits are on another branch, so delete it", fix)
    return DoctorResult(
        "warning", cause, f"it has commits of its own: merge it, or `git branch -D {shlex.quote(name)}`"
    )
