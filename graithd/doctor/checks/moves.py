"""Finds the sessions whose repository or worktree has been moved, and has the daemon follow the move."""

import contextlib
import functools
import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from graithd.doctor.checks.state import stored_records
from graithd.doctor.commands import current_git_dir, git_output, is_in_graith_folders, output_of
from graithd.doctor.context import DoctorContext, DoctorResult
from graithd.state.records import Record
from graithd.workspaces.checkouts.relink import linked_git_dir, moved_to
from graithd.workspaces.workspace import Repository
from protocol.dial import Dialer
from protocol.errors import GraithError
from protocol.messages.sessions import FollowMoves
from protocol.paths import Paths, tilde

_FIX = "run `gr doctor --fix` to record the new path"


def check(context: DoctorContext) -> Iterator[DoctorResult]:
    paths = context.paths
    try:
        records = [record for record in stored_records(paths) if record.status != "creating"]
    except GraithError:
        return  # The `state` check reports this.
    by_repo = defaultdict[Repository, list[Record]](list)
    for record in records:
        if record.workspace.repo:
            by_repo[record.workspace.repo].append(record)
        if not record.deleted_at and (tree := moved_to(record.workspace)):
            fix = functools.partial(_ask_daemon, context, FollowMoves([record.id]))
            yield DoctorResult(
                "warning", f"the worktree of {record.name} has moved to {tilde(tree)}", _FIX, fix
            )
    for repo, sessions in by_repo.items():
        yield from _check_repository(context, repo, sessions)


def _check_repository(
    context: DoctorContext, repo: Repository, records: list[Record]
) -> Iterator[DoctorResult]:
    if repo.exists:  # The folder may be a new clone, made where the renamed repository was.
        known = _known_ids(Path(repo.git_dir))
        records = [each for each in records if each.workspace.kind == "worktree" and each.id not in known]
    if not records:
        return
    places = _find_new_places(context.paths, repo, records)
    if len(places) == 1:
        if repo.exists:
            known = _known_ids(places[0])
            records = [record for record in records if record.id in known]
        cause = f"{_describe_repository(repo, records)} has moved to {tilde(places[0]).removesuffix('/.git')}"
        request = FollowMoves([record.id for record in records], str(places[0]))
        yield DoctorResult("warning", cause, _FIX, functools.partial(_ask_daemon, context, request))
    elif places or not repo.exists:
        hint = "if it has moved, run `gr doctor --fix` from inside it"
        yield DoctorResult("warning", f"{_describe_repository(repo, records)} is no longer there", hint)


def _describe_repository(repo: Repository, records: list[Record]) -> str:
    return f"{tilde(repo.path)}, the repository of {', '.join(record.name for record in records)},"


def _find_new_places(paths: Paths, old: Repository, records: list[Record]) -> list[Path]:
    """Return the git folders that the repository `old` may have moved to: those that know its sessions.

    A copy of the repository knows them too, so the first of these to give a match wins: the current
    directory's repository, those that the sessions' worktrees point at, and the folders beside the old path.
    """
    here = [found] if (found := current_git_dir(paths)) else []
    trees = (record.workspace.path for record in records if not record.sandbox)
    repaired = [admin.parent.parent for admin in map(linked_git_dir, trees) if admin]
    parent = Path(old.path).parent
    beside = [folder / os.path.relpath(old.git_dir, old.path) for folder in parent.glob("*")]
    ids = {record.id for record in records}
    for candidates in here, repaired, beside:
        others = {each.resolve() for each in candidates if os.path.isfile(each / "HEAD")} - {
            Path(old.git_dir)
        }
        # Git must not be run in what a sandboxed agent could have written.
        others = {each for each in others if not is_in_graith_folders(paths, each)}
        if places := sorted(each for each in others if ids & _known_ids(each)):
            return places
    # An in-place session leaves no trace in git, so only the user can say where its checkout went.
    if all(record.workspace.kind != "worktree" for record in records):
        return [git_dir for git_dir in here if all(_has_base_commit(git_dir, record) for record in records)]
    return []


def _known_ids(git_dir: Path) -> set[str]:
    """Return the ids of the sessions that have a worktree or refs in a repository."""
    ids = {admin.name for admin in git_dir.glob("worktrees/*")}
    # Sessions could not continue in a repository that git cannot read.
    with contextlib.suppress(GraithError):
        refs = git_output(git_dir, "for-each-ref", "--format=%(refname:strip=2)", "refs/graith")
        return ids | {ref.partition("/")[0] for ref in refs.split()}
    return set()


def _has_base_commit(git_dir: Path, record: Record) -> bool:
    with contextlib.suppress(GraithError):
        return git_output(git_dir, "cat-file", "-t", str(record.workspace.base_commit)) == "commit"
    return False


def _ask_daemon(context: DoctorContext, request: FollowMoves) -> None:
    """Ask the daemon to record moved paths, since only it may write the state. Start it if need be."""
    paths, config = context.paths, context.config_path
    chosen = ["--config", str(config)] if config != paths.config_in_force() else []
    output_of(sys.executable, "-P", "-E", "-m", "gr", *chosen, "daemon", "start")
    with Dialer.for_person(paths).connect() as client:
        client.request(request)
