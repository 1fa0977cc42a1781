"""Works out the sandbox for the built-in agent's shell commands: `python -m graithd.sandbox.shell JSON`.

Unlike a session, such a command may read whatever is not a secret. `launcher.py` enforces both kinds.
`--nested` after the JSON says that the agent runs in a session's sandbox.
"""

import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from graithd.sandbox import embedded, launcher
from graithd.sandbox.agent_folders import narrow_write_grants
from graithd.sandbox.grants import covering_grant, sandbox_error
from graithd.sandbox.obeyed_paths import check_not_obeyed, git_dirs_in
from graithd.sandbox.policy import SandboxPolicy, existing_paths
from graithd.sandbox.protected_paths import ProtectedPaths, reaches_code
from graithd.sandbox.settings import SandboxSettings, resolve_grants
from graithd.sandbox.system_paths import DEVICES, allowed_variables
from protocol.config.load import load_config
from protocol.environment import AGENT_SETTINGS, TOKEN, TOKEN_FILE
from protocol.errors import GraithError
from protocol.messages.sandbox import ShellSandboxSettings, ShellWrapper
from protocol.paths import Paths, default_config, tilde
from protocol.text import inert_line

_WRITE_DIRS_KEY = "builtin.shell_sandbox.write_dirs"
_GIT_CONFIG_FILES = "/.gitconfig", "/git/config"  # git fails if it cannot read these.
# /dev holds the user's other terminals, and on macOS /System/Volumes/Data is a second path to every home.
_ALWAYS_HIDDEN = "/dev", "/System/Volumes/Data"
# A command gets these besides a session's variables, since it uses the person's own home and tools.
_SHELL_VARIABLES = """
PWD TMPDIR XDG_*_HOME XDG_*_DIRS AI_AGENT GIT_PAGER GIT_EDITOR GIT_TERMINAL_PROMPT GIT_CONFIG_GLOBAL
VIRTUAL_ENV CONDA_PREFIX PYTHONPATH CARGO_HOME GOPATH npm_config_cache LD_LIBRARY_PATH PKG_CONFIG_PATH
"""
_CACHES = "XDG_CACHE_HOME", "npm_config_cache"  # In a session's sandbox, these stand in for the person's.
_KEY_NAME = re.compile(r"(?!GIT_CONFIG_KEY_)^.*(KEY|TOKEN|SECRET|PASSW|CREDENTIAL)", re.IGNORECASE)
_SPLIT_WARNING = (
    "user namespaces are not allowed here, so to keep .git read-only, a command cannot add, remove or replace"
    " a file beside it"
)


def wrapper_for(request: ShellSandboxSettings) -> ShellWrapper:
    """Return the argv prefix that confines a shell command, the folders it can write, and any warnings."""
    paths, warnings = Paths(), list[str]()
    has_mounts = sys.platform != "linux" or _can_mount()
    settings = SandboxSettings(
        backend="nono", block=not request.network, features=["shm", "pty"] if has_mounts else ["shm"]
    )
    _check_enforceable(settings, warnings.append)
    config = Path(request.config) if request.config else paths.config_in_force()
    protected = ProtectedPaths(paths, paths.config_in_force(), [*request.hidden, str(default_config())])
    sessions = [str(folder) for folder in (paths.worktrees, paths.scratch, paths.tmp, paths.data / "tmp")]
    write = _writable_folders(request, protected, sessions, warnings.append) if request.writes else []
    granted = resolve_grants(_WRITE_DIRS_KEY, [*request.write_dirs], write, lambda _: None) if write else []
    frozen = [*dict.fromkeys([*request.frozen, *git_dirs_in(granted)])]
    split_folders: dict[str, int] = {}
    grants = write if has_mounts else [*_all_but(write, existing_paths(frozen), split_folders)]
    warnings += [_SPLIT_WARNING] if split_folders else []
    read = [*sessions, *existing_paths([paths.bin, paths.integration_files, "/dev/urandom", "/dev/random"])]
    argv = embedded.launcher_argv(
        SandboxPolicy(settings, read, [*grants, *existing_paths(DEVICES)], sockets=[]),
        hidden=[
            *_ALWAYS_HIDDEN,
            *(each.path for each in protected.secrets if not each.path.endswith(_GIT_CONFIG_FILES)),
        ],
        frozen=frozen,
        unset=[TOKEN, TOKEN_FILE, AGENT_SETTINGS, *request.unset, *_withheld_variables(config)],
    )
    return ShellWrapper(argv, write, warnings, split_folders)


def nested_wrapper_for(request: ShellSandboxSettings) -> ShellWrapper:
    """Return the wrapper for a command of an agent that a session's sandbox holds already.

    That sandbox keeps the person's secrets away, and allows no further mounts. This one only takes away the
    network, the agent's token and keys, and most of what the session may write.
    """
    settings, warnings = SandboxSettings(backend="nono", block=not request.network), list[str]()
    _check_enforceable(settings, lambda text: None)
    temporary, prefix = ["/tmp", tmpdir := os.environ.get("TMPDIR") or "/tmp"], []
    # The session's TMPDIR is also its /tmp, so a grant of either would open a home or repository below /tmp.
    if any(covering_grant(existing_paths(temporary), path) for path in (str(Path.home()), *request.frozen)):
        temporary = [tempfile.mkdtemp(dir=tmpdir)]
        prefix = ["/usr/bin/env", f"TMPDIR={temporary[0]}"]
    temporary = existing_paths([*temporary, "/dev/shm", *(os.environ.get(name, "") for name in _CACHES)])
    write = [*request.workspace, *temporary] if request.writes else []
    write += resolve_grants(_WRITE_DIRS_KEY, [*request.write_dirs], write, lambda _: None) if write else []
    if link := next((folder for folder in write if os.path.realpath(folder) != folder), None):
        raise sandbox_error(f"{tilde(link)} has been replaced with a link")
    # In a full sandbox the worktree's .git is a read-only mount already.
    frozen = [path for path in existing_paths(request.frozen) if os.access(path, os.W_OK)]
    split_folders: dict[str, int] = {}
    grants = [*_all_but(write, frozen, split_folders), *existing_paths([*DEVICES, "/dev/pts", "/dev/ptmx"])]
    warnings += [_SPLIT_WARNING] if split_folders else []
    keys = [name for name in os.environ if _KEY_NAME.search(name)]
    argv = embedded.launcher_argv(
        SandboxPolicy(settings, ["/"], grants, sockets=[]),
        unset=[TOKEN, TOKEN_FILE, AGENT_SETTINGS, *request.unset, *keys],
    )
    return ShellWrapper([*argv, *prefix], write, warnings, split_folders)


def _withheld_variables(config: Path) -> list[str]:
    """Return the names of this process's variables that a command must not get."""
    patterns = [*_SHELL_VARIABLES.split(), *load_config(config)[0].sandbox.allow_env]
    return sorted(os.environ.keys() - allowed_variables(dict(os.environ), patterns).keys())


def _all_but(paths: Iterable[str], frozen: list[str], split_folders: dict[str, int]) -> Iterator[str]:
    """Yield paths that cover all of `paths` except the `frozen` ones, which must stay read-only.

    Landlock cannot take back a part of a grant, so with no mounts a folder that holds a frozen path is
    granted entry by entry. Each such folder is put in `split_folders`, with its modification time.
    """
    for path in paths:
        if os.path.islink(path) or covering_grant(frozen, path):
            continue
        if any(covering_grant([path], each) for each in frozen):
            split_folders[path] = os.stat(path).st_mtime_ns
            yield from _all_but([entry.path for entry in os.scandir(path)], frozen, split_folders)
        else:
            yield path


def _check_enforceable(settings: SandboxSettings, warn: Callable[[str], None]) -> None:
    if problem := embedded.nono_problem():
        raise sandbox_error(problem)
    if sys.platform == "linux":
        embedded.check_kernel(settings, abi := launcher.landlock_abi())
        if abi < launcher.TRUNCATE_ABI:
            raise sandbox_error(
                f"this kernel lets any file be emptied (Landlock ABI {abi})", "you need Linux 6.2"
            )
        if abi < launcher.SOCKET_ABI:
            warn("before Linux 7.1 a command can reach Unix sockets, and get out through Docker or tmux")


def _writable_folders(
    request: ShellSandboxSettings, protected: ProtectedPaths, sessions: list[str], warn: Callable[[str], None]
) -> list[str]:
    """Return the folders that a shell command may write, refusing any that reach secrets or graith's code."""

    def endangered_by(folder: str) -> str | None:
        if not covering_grant(sessions, folder) and (secret := protected.exposed_by(folder)):
            return tilde(secret.path)
        return "graith's code" if reaches_code(folder) else None

    if reached := endangered_by(tmpdir := os.path.realpath(os.environ.get("TMPDIR") or "/tmp")):
        warn(f"{tmpdir} is read-only, since it holds {reached}; set TMPDIR to another folder")
    temporary = existing_paths([tmpdir, "/tmp", "/dev/shm"])
    folders = [*request.workspace, *(folder for folder in temporary if not endangered_by(folder))]
    granted = narrow_write_grants(
        resolve_grants(_WRITE_DIRS_KEY, [*request.write_dirs], folders, warn),
        dict(os.environ),
        _WRITE_DIRS_KEY,
    )
    folders += granted
    for folder in folders:
        if os.path.realpath(folder) != folder:
            raise sandbox_error(f"{tilde(folder)} has been replaced with a link")
        if reached := endangered_by(folder):
            raise sandbox_error(f"a command that can write in {tilde(folder)} could change {reached}")
    check_not_obeyed(granted, _WRITE_DIRS_KEY)
    # A folder inside another could be swapped for a link, which would widen the next command's grant.
    return [each for each in dict.fromkeys(folders) if not covering_grant({*folders} - {each}, each)]


def _can_mount() -> bool:
    """Whether this process may make a mount namespace, found by trying. Ubuntu and Docker forbid it."""
    if not (child := os.fork()):
        try:
            launcher.make_private_mounts("", [])
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def main(settings: str, *flags: str) -> None:
    make = nested_wrapper_for if "--nested" in flags else wrapper_for
    try:
        wrapper = make(msgspec.json.decode(settings, type=ShellSandboxSettings))
        sys.stdout.buffer.write(msgspec.json.encode(wrapper))
    except GraithError as error:
        sys.exit(inert_line(str(error)))


if __name__ == "__main__":
    main(*sys.argv[1:])
