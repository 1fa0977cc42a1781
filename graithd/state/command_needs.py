"""Finds the files and variables that the commands in a user's settings need, such as hooks and MCP servers.

Each becomes a grant, so this reads only what no sandbox can write, and follows no link that one could make.
"""

import os
import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path

from graithd.sandbox.grants import covering_grant
from graithd.sandbox.project_files import entries_of, without_private_files
from graithd.sandbox.system_paths import SYSTEM_PATHS
from graithd.state.sandbox_reach import SandboxReach
from protocol.agent_clis import LOGIN_FILES, PROTECTED_FOLDERS

LINK_DEPTH = 3  # This reaches skills/NAME/scripts/FILE, in a home where each file is a link of its own.

# These match $NAME, ${NAME}, ${NAME:-default} and OpenCode's {env:NAME}.
_VARIABLE = re.compile(r"(?:\$\{|\{env:)(\w+)(?::-([^}]*))?\}|\$(\w+)")
_FILE_REFERENCE = re.compile(r"\{file:([^}]+)\}")
_PATH_PREFIX = re.compile(r"^(?:file://|[\w-]+=)")
# These lead to sockets that a sandbox cannot reach. A script that finds one unset does without.
_UNREACHABLE = re.compile(r"SSH_AUTH_SOCK|DOCKER_HOST|TMUX.*|DBUS_.*|.*DISPLAY|XDG_RUNTIME_DIR")
_BEFORE_FOLDER = "cd", "--directory", "--project", "--prefix"
_PROJECT_FILES = "package.json", "pyproject.toml", "pyvenv.cfg", "deno.json", "Gemfile", "requirements.txt"
_SCRIPT_SUFFIXES = ".sh", ".bash", ".zsh", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".jq"


class CommandNeeds:
    """Collects paths to read and variables to pass. `is_closed` says which real paths cannot be granted."""

    def __init__(self, env: dict[str, str], reach: SandboxReach, is_closed: Callable[[str], bool]) -> None:
        self.paths: list[Path] = []
        self.variables: list[str] = []
        self._env = env
        self._reach, self._is_closed = reach, is_closed
        self._home = Path(os.path.realpath(Path.home()))
        self._logins = [os.path.realpath(self._home / name) for name in LOGIN_FILES]
        for variable, default, subpath, _ in PROTECTED_FOLDERS:
            folder = Path(env.get(variable) or self._home / default, subpath)
            self._logins += [os.path.realpath(folder / os.path.basename(name)) for name in LOGIN_FILES]

    def add_commands(self, source: Path, commands: object) -> None:
        """Add what the strings in `commands`, a part of the settings file `source`, mention."""
        if self._reach.can_change(source):
            return
        for text in _strings_in(commands):
            named = (match[1] or match[3] for match in _VARIABLE.finditer(text))
            self.variables += (
                name for name in named if name in self._env and not _UNREACHABLE.fullmatch(name)
            )
            for whole in text, *_FILE_REFERENCE.findall(text):
                if path := self._path_in(whole):
                    self._add_named(path)
            # A hook may mention a path in order to forbid it, so a command gets only what it runs or enters.
            for previous, word in _words(text):
                if (path := self._path_in(word)) and (_is_program(path) or previous in _BEFORE_FOLDER):
                    self._add_named(path)

    def add_linked(self, path: Path, depth: int = LINK_DEPTH) -> None:
        """Add a file or folder, and whatever the symlinks in it lead to."""
        if self._may_grant(path):
            self.paths.append(path)
            self._add_links_in(path, depth)

    def _add_links_in(self, folder: Path, depth: int) -> None:
        for entry in entries_of(folder) if depth else ():
            if entry.is_symlink():
                self.add_linked(Path(entry), depth - 1)
            elif entry.is_dir() and entry.name not in (".git", "node_modules"):
                self._add_links_in(Path(entry), depth - 1)

    def _add_named(self, path: Path) -> None:
        real = Path(os.path.realpath(path))
        if real.is_dir() and not (real.is_relative_to(self._home) or _is_project(real)):
            return  # A folder such as /tmp or /run would bring other programs' sockets with it.
        if not self._add(path):
            return
        # A virtualenv's python is a link to elsewhere, and needs the folder that holds the link.
        for program in filter(_is_program, {path, real}):
            if covering_grant(SYSTEM_PATHS, program):
                continue  # Every sandbox has the thousand programs beside it.
            folders = [each for each in program.parents[:3] if not self._home.is_relative_to(each)]
            if project := next(filter(_is_project, folders), None):
                self._add(project)
            if folders and not program.is_symlink() and not self._is_closed(os.path.realpath(folders[0])):
                for beside in map(Path, entries_of(program.parent)):
                    if _is_program(beside) or beside.name == "lib":
                        self._add(beside)

    def _add(self, path: Path) -> bool:
        if is_granted := self._may_grant(path):
            self.paths += without_private_files(path)
        return is_granted

    def _may_grant(self, path: Path) -> bool:
        real = os.path.realpath(path)
        if not (os.path.isfile(real) or os.path.isdir(real)) or real.startswith(("/proc/", "/sys/", "/dev/")):
            return False
        holds_login = any(covering_grant([real], login) for login in self._logins)
        return not (holds_login or self._is_closed(real) or self._reach.can_redirect(path))

    def _path_in(self, word: str) -> Path | None:
        """Return the existing path that a word stands for, if it gives one in full."""
        path = os.path.expanduser(_VARIABLE.sub(self._value, _PATH_PREFIX.sub("", word)))
        return Path(os.path.normpath(path)) if os.path.isabs(path) and os.path.exists(path) else None

    def _value(self, match: re.Match[str]) -> str:
        return self._env.get(match[1] or match[3]) or match[2] or match[0]


def _strings_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _strings_in(each)


def _words(command: str) -> Iterator[tuple[str, str]]:
    """Yield each word of a shell command, and of any command quoted in it, after the word before it."""
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, previous = True, ""
    try:
        for word in lexer:
            yield previous, word
            yield from _words(word) if " " in word and word != command else ()
            previous = word
    except ValueError:  # The text is no shell command.
        return


def _is_program(path: Path) -> bool:
    return os.path.isfile(path) and (path.suffix in _SCRIPT_SUFFIXES or os.access(path, os.X_OK))


def _is_project(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in _PROJECT_FILES)
