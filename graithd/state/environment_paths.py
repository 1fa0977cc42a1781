"""Rewrites a session's variables, so that none leads to the person's checkout or to another session's tree.

Otherwise an agent would run, and a check would pass on, code other than the session's.
"""

import os
import re
from pathlib import Path

from graithd.state import virtualenv
from graithd.workspaces.checkouts.worktree import worktree_path_of
from graithd.workspaces.workspace import Repository, Workspace
from protocol.agent_clis import PROTECTED_FOLDERS
from protocol.environment import AGENT_HOME
from protocol.paths import Paths

# These say where the person's settings and logins are. The daemon reads some of those places itself, so they
# must never lead into a tree that an agent can write.
_NEVER_RELOCATED = re.compile(
    rf"HOME|SHELL|XDG_\w+|SSH_AUTH_SOCK|GNUPGHOME|GIT_CONFIG_(GLOBAL|SYSTEM)|{AGENT_HOME}"
    + "".join(f"|{variable}" for variable, *_ in PROTECTED_FOLDERS if variable)
)
# A shell's hook would restore the checkout's paths from these, in which they are encoded.
_SHELL_HOOK_STATE = re.compile(r"DIRENV_(DIR|FILE|DIFF|WATCHES)|__MISE_(DIFF|SESSION|WATCH)|_OLD_VIRTUAL_\w+")
# Two trees that shared one of these folders would run each other's builds.
_BUILD_FOLDERS = "CARGO_TARGET_DIR", "CARGO_BUILD_TARGET_DIR", "UV_PROJECT_ENVIRONMENT"
# Installers put packages where these say, whichever `python` is first on the PATH.
_ACTIVATION = re.compile(
    r"VIRTUAL_ENV(_PROMPT)?|PYENV_VIRTUAL_ENV|(POETRY|PIPENV)_ACTIVE"
    r"|CONDA_(PREFIX(_\d+)?|DEFAULT_ENV|SHLVL|PROMPT_MODIFIER)"
)
_INTERPRETERS = "UV_PYTHON", "PIP_PYTHON"

_BEFORE_PATH = r"""(?:^|(?<=[\s:;,='"/])|(?<=-[A-Za-z]))"""
_AFTER_PATH = r"""(?=$|[/\s:;,'"])"""
_NAME = r"""[^/\s:;,'"]+"""


class Relocation:
    """Rewrites paths in the person's checkout, or another session's, to the same place in one session's."""

    def __init__(self, paths: Paths, workspace: Workspace) -> None:
        repo, home = workspace.repo, Path.home().resolve()
        self._tree = workspace.path
        self._session_trees = (
            f"{re.escape(str(paths.worktrees))}/[^/:]+/[0-9a-f]+/{_NAME}"
            f"|(?:{re.escape(str(paths.scratch))}|{re.escape(str(paths.trials))})/{_NAME}"
        )
        # A repository of dotfiles holds the whole home, where a path says nothing about the project.
        self._checkouts = {each for each in _checkouts_of(repo) if not home.is_relative_to(each)}
        self._unmoved = {str(paths.data), *([repo.git_dir] if repo else [])}

    def add_aliases(self, env: dict[str, str]) -> None:
        """Have `moved` also rewrite the paths in `env` that reach a checkout through a symbolic link."""
        entries = {entry for value in env.values() for entry in value.split(os.pathsep) if entry[:1] == "/"}
        folders = {str(folder) for entry in entries for folder in (Path(entry), *Path(entry).parents)}
        self._checkouts |= {folder for folder in folders if os.path.realpath(folder) in self._checkouts}

    def is_in_session_tree(self, path: str) -> bool:
        return bool(re.match(self._session_trees, path))

    def moved(self, text: str, *unmoved: str) -> str:
        """Return `text` with each path in another checkout rewritten to the same place in the session's.

        Paths below the `unmoved` folders stay. If a path is below both a checkout and a folder that stays,
        the innermost of the two decides.
        """
        staying = {self._tree, *self._unmoved, *unmoved}
        folders = sorted(self._checkouts | staying, key=len, reverse=True)
        choices = "|".join([re.escape(self._tree), self._session_trees, *map(re.escape, folders)])
        return re.sub(
            f"{_BEFORE_PATH}(?:{choices}){_AFTER_PATH}",
            lambda found: found[0] if found[0] in staying else self._tree,
            text,
        )


def relocate(paths: Paths, workspace: Workspace, env: dict[str, str]) -> tuple[dict[str, str], Path | None]:
    """Return `env` with each path in another checkout rewritten to the same place in `workspace`.

    If the person's virtualenv for the project is on the PATH, this builds a stand-in for it in the workspace
    (see `make_overlay`), and puts that on the PATH instead. The second result is the person's virtualenv, or
    None.
    """
    if workspace.kind == "in_place" or not Path(workspace.path).is_relative_to(paths.data):
        return env, None  # The session works in the person's own checkout.
    relocation = Relocation(paths, workspace)
    relocation.add_aliases(env)
    kept = {name: value for name, value in env.items() if not _SHELL_HOOK_STATE.fullmatch(name)}
    moved = {
        name: value if _NEVER_RELOCATED.fullmatch(name) else relocation.moved(value)
        for name, value in kept.items()
    }
    if not workspace.repo:
        return moved, None
    for name in _BUILD_FOLDERS:
        if os.path.isabs(folder := moved.get(name, "")) and not Path(folder).is_relative_to(workspace.path):
            del moved[name]
    theirs = _project_virtualenvs(env, relocation)
    moved = _deactivated(moved, theirs, workspace.path)
    base = next(filter(None, (_overlay_base(each, relocation) for each in theirs)), None)
    if base and os.path.lexists(Path(workspace.path, ".git")):
        virtualenv.make_overlay(base, Path(workspace.path), lambda text: relocation.moved(text, str(base)))
    if theirs:
        moved["PATH"] = _search_path(env["PATH"], theirs, relocation, Path(workspace.path))
    elif own := _own_import_paths(env, relocation):
        entries = [*filter(None, moved.get("PYTHONPATH", "").split(os.pathsep)), *own]
        moved["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(entries))
    return moved, base


def missing_paths(workspace: Workspace, env: dict[str, str]) -> list[str]:
    """List the paths in `env` that exist in the person's checkout but not in the session's tree."""
    if workspace.kind != "worktree" or not workspace.repo:
        return []
    checkout, found = Path(workspace.repo.path), []
    for name, value in env.items():
        for path in map(Path, value.split(os.pathsep) if name != "_" else ()):
            if not path.is_relative_to(workspace.path) or os.path.lexists(path):
                continue
            theirs = checkout / (place := path.relative_to(workspace.path))
            # A virtualenv does not count as missing, since `.graith-venv` stands in for it.
            if os.path.exists(theirs) and not any(map(virtualenv.is_virtualenv, theirs.parents[:2])):
                found.append(f"{place} (in {name})")
    return found


def _checkouts_of(repo: Repository | None) -> list[str]:
    if not repo:
        return []
    linked = map(worktree_path_of, Path(repo.git_dir).glob("worktrees/*"))
    return [repo.path, *(str(tree) for tree in linked if tree)]


def _project_virtualenvs(env: dict[str, str], relocation: Relocation) -> list[Path]:
    """Return the virtualenvs on the PATH that are active, lie in a checkout, or have a checkout installed."""
    active = {Path(env[name]) for name in ("VIRTUAL_ENV", "CONDA_PREFIX") if env.get(name)}
    folders = (Path(entry) for entry in env.get("PATH", "").split(os.pathsep) if os.path.isabs(entry))

    def belongs_to_project(prefix: Path) -> bool:
        if prefix in active or relocation.moved(str(prefix)) != str(prefix):
            return True
        return any(relocation.moved(text, str(prefix)) != text for text in virtualenv.path_files(prefix))

    prefixes = (folder.parent for folder in folders if folder.name == "bin")
    return [prefix for prefix in prefixes if virtualenv.is_virtualenv(prefix) and belongs_to_project(prefix)]


def _own_import_paths(env: dict[str, str], relocation: Relocation) -> list[str]:
    """Return the session's folders to add to PYTHONPATH, so that Python imports the session's code.

    They override editable installs of another checkout in a Python that is not in a virtualenv.
    """
    moved = {path: relocation.moved(path) for path in virtualenv.shared_import_paths(env)}
    return [own for path, own in moved.items() if own != path]


def _overlay_base(prefix: Path, relocation: Relocation) -> Path | None:
    """Return the virtualenv whose packages a session should get, when `prefix` is on its PATH.

    That is `prefix` itself, unless it is in a session's folder, which may be deleted. Then it is the person's
    virtualenv that `prefix` stands in for, or None.
    """
    return virtualenv.base_of(prefix) if relocation.is_in_session_tree(str(prefix)) else prefix


def _deactivated(env: dict[str, str], theirs: list[Path], tree: str) -> dict[str, str]:
    """Return `env` without the variables that activate the person's virtualenv.

    `VIRTUAL_ENV` stays only if it names a virtualenv that the tree has, since installers fail on a missing
    one.
    """

    def stays(name: str, value: str) -> bool:
        if name == "VIRTUAL_ENV":
            return Path(value).is_relative_to(tree) and os.path.lexists(Path(value, "pyvenv.cfg"))
        if name in _INTERPRETERS:
            return not any(map(Path(value).is_relative_to, theirs))
        return not _ACTIVATION.fullmatch(name)

    return {name: value for name, value in env.items() if stays(name, value)}


def _search_path(path: str, theirs: list[Path], relocation: Relocation, tree: Path) -> str:
    """Return the PATH `path` with each virtualenv in `theirs` replaced by two in the session's `tree`.

    First comes the virtualenv that `setup` may make, and then `.graith-venv`, graith's stand-in for the
    person's.
    """
    entries: list[str] = []
    for entry in path.split(os.pathsep):
        moved = relocation.moved(entry)
        if Path(entry).parent in theirs:
            own = moved if Path(moved).is_relative_to(tree) else str(tree / ".venv/bin")
            entries += [own, str(tree / virtualenv.OVERLAY / "bin")]
        else:
            entries.append(moved)
    return os.pathsep.join(dict.fromkeys(entries))
