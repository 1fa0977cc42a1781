"""The sandbox of an `--in-place` session, which can write the person's checkout but not what git obeys there.

Its git folders are read-only, and `sandbox/kernel/git_broker.py` makes the writes that git needs. The obeyed
files in the checkout itself are found before each launch, by `in_place_survey`.
"""

import contextlib
import os
import shutil
from collections.abc import Iterable
from pathlib import Path

import msgspec

from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.kernel.git_rules import SEQUENCE_NAMES, SEQUENCES, is_sandboxed_sequence
from graithd.sandbox.level import can_supervise, namespace_shortfall
from graithd.sandbox.obeyed_paths import settings_in
from graithd.sandbox.policy import Bind, BrokeredGit, PathGrants, aliases_of, existing_paths
from graithd.sandbox.protected_paths import ProtectedPaths, reaches_code
from graithd.sandbox.settings import SandboxSettings
from graithd.state.in_place_survey import CLI_FOLDERS, PLACEHOLDER, CheckoutSurvey, survey_checkout
from graithd.state.records import Record
from graithd.workspaces.git.marked_checkouts import is_in_marked_checkout
from graithd.workspaces.git.runner import GitRunner
from graithd.workspaces.git.submodules import borrowed_folders
from graithd.workspaces.workspace import Workspace, remove_tree
from protocol.files import write_atomically
from protocol.paths import Paths, tilde

_SURVEY_FILE, _SEQUENCES_FOLDER, _HUSKY_FOLDER = "in-place.json", "git-sequences", "husky"


def obstacle(protected: ProtectedPaths, settings: SandboxSettings, workspace: Workspace) -> str | None:
    """Return the reason why an in-place session cannot be sandboxed, as a clause, or None if it can.

    None of the reasons is one that a sandboxed agent could bring about.
    """
    if workspace.kind != "in_place" or not workspace.repo:
        return None
    if shortfall := namespace_shortfall(settings):
        return f"--in-place takes a full sandbox, and {shortfall.reason}"
    if not can_supervise():
        return "--in-place takes a seccomp supervisor, which this system does not allow"
    for folder in map(os.path.realpath, (workspace.path, workspace.repo.git_dir)):
        if secret := protected.exposed_by(folder):
            return f"an agent in {tilde(folder)} could reach {tilde(secret.path)}"
        if reaches_code(folder):
            return f"an agent in {tilde(folder)} could change graith's own code"
        if obeyed := settings_in(folder):
            return f"an agent in {tilde(folder)} could change {tilde(obeyed)}, which programs outside obey"
    return None


async def prepare(git: GitRunner, workspace: Workspace, sandbox_folder: Path) -> None:
    """Survey an in-place session's checkout for its next launch. Other sessions need nothing."""
    if workspace.kind == "in_place":
        survey = await survey_checkout(git, workspace)
        (sandbox_folder / _SEQUENCES_FOLDER).mkdir(parents=True, exist_ok=True)
        remove_tree(sandbox_folder / _HUSKY_FOLDER)
        for copy in _husky_copies(survey, sandbox_folder):
            shutil.copytree(copy.target, copy.source, symlinks=True)
        write_atomically(sandbox_folder / _SURVEY_FILE, msgspec.json.encode(survey), sync=False)


def grants(protected: ProtectedPaths, workspace: Workspace, sandbox_folder: Path) -> PathGrants:
    """Return what an in-place session's sandbox gets of the checkout, as `prepare` last found it."""
    assert workspace.repo
    if not (survey := _stored_survey(sandbox_folder)):
        raise sandbox_error("this session's checkout has not been surveyed", "restart the session")
    sequences, git_dir = os.path.realpath(sandbox_folder / _SEQUENCES_FOLDER), workspace.repo.git_dir
    return PathGrants(
        read=[*git_folders(protected, workspace), *protected.without_secrets(map(Path, survey.hooks))],
        write=[os.path.realpath(workspace.path)],
        read_only=existing_paths(survey.obeyed),
        links=[*filter(os.path.islink, survey.links)],
        binds=[Bind(sequences, SEQUENCES, writable=True), *_husky_copies(survey, sandbox_folder)],
        # From a linked worktree, a write to the main checkout must fail, and not land in the private home.
        private={os.path.realpath(workspace.repo.path): ""},
        aliases=aliases_of([git_dir, sandbox_folder / "read/hooks", *Path(git_dir, "hooks").glob("*")]),
        git=BrokeredGit(survey.git_folders, survey.git, sequences),
    )


def needs_confined_git(record: Record) -> bool:
    """Whether graith must run git in a session's sandbox because an in-place agent can write its folder.

    Git would obey a repository that the agent has made there, and could be led by a symlink to any file.
    """
    workspace = record.workspace
    return bool(record.sandbox) and not workspace.is_managed and is_in_marked_checkout(workspace.path)


def git_folders(protected: ProtectedPaths, workspace: Workspace) -> list[str]:
    """Return the person's git folder and the objects that it borrows, for a session that works with it."""
    if not workspace.repo or workspace.is_managed or workspace.private_git_dir:
        return []
    git_dir = Path(workspace.repo.git_dir)
    return [os.path.realpath(git_dir), *protected.without_secrets(borrowed_folders(git_dir))]


def clean_up(paths: Paths, record: Record, others: Iterable[Record]) -> None:
    """Remove from the person's checkout what only a deleted in-place session's sandbox had a use for.

    That is the link for an unfinished rebase, which would block the person's, and the empty folders and
    placeholder files that kept the agent from making them. `others` are the sessions that are not deleted.
    """
    folder, workspace = paths.sandboxes / record.id, record.workspace
    if not (survey := _stored_survey(folder)):
        return
    for link in (os.path.join(each.path, name) for each in survey.git_folders for name in SEQUENCE_NAMES):
        if is_sandboxed_sequence(link) and (folder / _SEQUENCES_FOLDER / Path(link).readlink().name).exists():
            os.unlink(link)
    if not any(other.sandbox and other.workspace.path == workspace.path for other in others):
        for path in survey.obeyed:
            with contextlib.suppress(OSError):  # A folder that has files is the person's own.
                if os.path.basename(path) in CLI_FOLDERS.values():
                    os.rmdir(path)
                elif os.path.getsize(path) == len(PLACEHOLDER) and Path(path).read_bytes() == PLACEHOLDER:
                    os.unlink(path)


def _husky_copies(survey: CheckoutSurvey, sandbox_folder: Path) -> list[Bind]:
    """Return the mounts that let `npm install` rewrite husky's hooks, in copies that last one launch."""
    copies = os.path.realpath(sandbox_folder / _HUSKY_FOLDER)
    return [Bind(f"{copies}/{n}", path, writable=True) for n, path in enumerate(sorted(survey.husky_folders))]


def _stored_survey(sandbox_folder: Path) -> CheckoutSurvey | None:
    try:
        return msgspec.json.decode((sandbox_folder / _SURVEY_FILE).read_bytes(), type=CheckoutSurvey)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
