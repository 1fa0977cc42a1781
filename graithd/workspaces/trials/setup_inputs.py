"""Learns from access times which of a commit's files a `setup` command depends on.

What `setup` has installed can be reused for another commit only if `setup` would find the same inputs there.
"""

import os
import re
import stat
import sys
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from graithd.workspaces.git.runner import GitRunner

MAX_SCRIPT_BYTES = 64 << 10
MAX_TEXT_BYTES = 4 << 20

CommitFiles = dict[str, str]  # This maps each path of a commit to its mode and object.

_GIT_HEAD = ".git/HEAD"  # Every git command reads this file.
_CHECKOUT_SETTINGS_FILES = ".gitattributes", ".gitmodules", ".gitignore", ".lfsconfig"
# Tools look for their settings by name, which leaves no access time if the file is not there.
_SETTINGS = (
    *(".*", "*.toml", "*.json", "*.yaml", "*.yml", "*.lock", "*.lockb", "*.cfg", "*.ini", "*.gyp", "*.mk"),
    *("*file", "*.config.*", "*.properties", "*.gradle*", "go.*", "setup.py", "rust-toolchain", "patches"),
)
# Installers list folders and ask git for versions, but only manifests and the layout change what they do.
_INSTALLER = re.compile(
    r"(\S*/)?(python[\d.]* -m (venv|pip install)|pip[\d.]* install|uv (sync|venv|pip install)|poetry install"
    r"|npm (ci|install)|(pnpm|yarn|bun) install|cargo fetch|go mod download|cd|(\.|source) \S*/activate)"
    r"( [^$`|&*<>]*)?"
)
# An installer reads these for a project's name, version and dependencies, and builds nothing from them.
_IS_READ_BY_INSTALLERS = re.compile(
    r"\..*|(README|LICEN[CS]E).*|(__init__|__about__|_?version|setup)\.py|.*requirements.*\.txt"
    r"|package\.json|.*[-.]lock.*|(pyproject|Cargo)\.toml|setup\.cfg|go\.(mod|sum)"
)
_INSTALLER_INPUTS = [
    prefix + name
    for prefix in ("", "*/")
    for name in (
        *(
            "pyproject.toml",
            "setup.py",
            "setup.cfg",
            "uv.toml",
            "uv.lock",
            "poetry.toml",
            "poetry.lock",
            ".python-version",
        ),
        *(
            "package.json",
            "*-lock.*",
            "npm-shrinkwrap.json",
            "pnpm-workspace.yaml",
            "yarn.lock",
            "bun.lock*",
            "bunfig.toml",
        ),
        *(".npmrc", ".yarnrc*", ".pnpmfile.*", "binding.gyp", "Cargo.*", ".cargo/*", "rust-toolchain*"),
        *("go.mod", "go.sum", "go.work*"),
    )
]


async def list_files(git: GitRunner, folder: str, commit: str) -> CommitFiles:
    entries = (await git.run(folder, "ls-tree", "-r", "-z", commit)).split("\0")[:-1]
    return {path: content for content, _, path in (entry.partition("\t") for entry in entries)}


@dataclass
class SetupInputs:
    """The files that one run of a repository's `setup` command depended on."""

    files: CommitFiles
    used: set[str]  # The files that `setup` read or changed, and the folders that it listed.
    text: bytes  # The script, and the small files that it read, which may name one that was not there.
    # Other paths that matter. If this is None they are not known, and any path that `setup` may have looked
    # for counts.
    patterns: list[str] | None

    def are_valid_for(self, files: CommitFiles, tree: Path) -> bool:
        """Whether what `setup` installed in the checkout `tree` can be reused for a commit with `files`."""
        differing = {path for path, _ in self.files.items() ^ files.items()}
        if differing and self.patterns is None and _GIT_HEAD in self.used:
            return False
        for path in differing:
            is_submodule = any(each.get(path, "").startswith("160000") for each in (self.files, files))
            if is_submodule or path in self.used or os.path.basename(path) in _CHECKOUT_SETTINGS_FILES:
                return False
            if any(fnmatchcase(path, pattern) for pattern in self.patterns or ()):
                return False
        known, near = self.files.keys() | _folders(self.files), {"", *map(os.path.dirname, self.used)}
        added_or_removed = known ^ (files.keys() | _folders(files))
        for path in added_or_removed:
            # `setup` has created something at the new path.
            if path not in known and os.path.lexists(tree / path):
                return False
            if self._may_look_for(path, near, is_folder=path not in differing):
                return False
        kinds = {(os.path.dirname(path), os.path.splitext(path)[1]) for path in added_or_removed & differing}
        return not any(self._would_read(folder, suffix) for folder, suffix in kinds)

    def _may_look_for(self, path: str, near: set[str], is_folder: bool) -> bool:
        """Whether `setup` might behave differently because `path` has been added or removed."""
        folder, name = os.path.split(path)
        if name == "__init__.py" or (os.fsencode(name) in self.text and _is_word_in(name, self.text)):
            return True
        if folder in self.used:
            # setuptools takes any folder, and any module beside its manifest, for a part of the project.
            is_project = any(
                os.path.join(folder, each) in self.used for each in ("pyproject.toml", "setup.py")
            )
            return (
                self.patterns is None
                or is_folder
                or (name.endswith(".py") and (is_project or folder.endswith("src")))
            )
        is_setting = folder in near and any(fnmatchcase(name, pattern) for pattern in _SETTINGS)
        return self.patterns is None and is_setting

    def _would_read(self, folder: str, suffix: str) -> bool:
        """Whether `setup` would probably read a file with `suffix` that is added to `folder`.

        It would if it listed the folder and read source files below it, as a compiler or a copy does. Every
        installer reads something in the top folder, so only files with the same suffix count there.
        """
        if folder not in self.used:
            return False
        read = (path for path in self.used & self.files.keys() if path.startswith(os.path.join(folder, "")))
        sources = (path for path in read if not _IS_READ_BY_INSTALLERS.fullmatch(os.path.basename(path)))
        return any(folder or path.endswith(suffix) for path in sources)


class AccessWatch:
    """Records which files of a checkout are read or changed. Create it just before `setup` runs.

    The constructor and `finish` read the disk, so call them in a thread.
    """

    def __init__(self, tree: Path, files: CommitFiles) -> None:
        self._tree = tree
        self._files = files
        self._stamps = {
            path: _reset_access_time(tree / path) for path in (*files, *_folders(files), _GIT_HEAD)
        }
        self.began = max(stamp[1] for stamp in self._stamps.values() if stamp)  # The unit is nanoseconds.

    def finish(self, script: str, declared: list[str] | None) -> SetupInputs | None:
        """Return the files that the `setup` command `script` depended on, once it has run.

        `declared` is the repository's `setup_inputs` setting. If that is unset and the disk keeps no access
        times, there is no way to know, and the result is None.
        """
        if declared is None and not _keeps_access_times(self._tree.parent):
            return None
        used = set()
        for path, before in self._stamps.items():
            after = _file_stamp(self._tree / path)
            was_listed = bool(before and after and before[0] != after[0])
            if after != before if path in self._files else was_listed:
                used.add(path)
        commands = filter(None, map(str.strip, re.split(r"&&|[;\n]", script)))
        only_installs = declared is None and all(map(_INSTALLER.fullmatch, commands))
        patterns = _INSTALLER_INPUTS if only_installs else declared
        text = bytearray(script.encode())
        for path in sorted(used & self._files.keys()):
            if len(text) < MAX_TEXT_BYTES:
                text += b"\n" + _read_script(self._tree / path)
        return SetupInputs(self._files, used, bytes(text), patterns)


def _folders(files: CommitFiles) -> set[str]:
    parents = {os.path.dirname(path) for path in files}
    return {"", *parents, *(str(above) for each in parents for above in PurePosixPath(each).parents[:-1])}


def _is_word_in(name: str, text: bytes) -> bool:
    return bool(re.search(rb"(?<![\w.-])" + re.escape(os.fsencode(name)) + rb"(?![\w.-])", text))


def _reset_access_time(path: Path) -> tuple[int, int] | None:
    """Set a path's access time to zero, and return its access and change times, or None on an error.

    On a read, Linux renews an access time only if it is older than the last change.
    """
    try:
        os.utime(path, ns=(0, path.lstat().st_mtime_ns), follow_symlinks=False)
    except OSError:
        return None
    return _file_stamp(path)


def _file_stamp(path: Path) -> tuple[int, int] | None:
    try:
        found = path.lstat()
    except OSError:
        return None
    return found.st_atime_ns, found.st_ctime_ns


def _keeps_access_times(folder: Path) -> bool:
    if sys.platform != "linux":
        return False
    with tempfile.TemporaryDirectory(dir=folder) as name:
        probe, file = Path(name), Path(name, "file")
        file.write_bytes(b"text")
        before = _reset_access_time(probe), _reset_access_time(file)
        os.listdir(probe)
        # Where a file system shares blocks, `cp` reads nothing, and leaves no access time.
        with file.open("rb") as source, tempfile.TemporaryFile(dir=folder) as target:
            os.copy_file_range(source.fileno(), target.fileno(), 4)
        return _file_stamp(probe) != before[0] and _file_stamp(file) != before[1]


def _read_script(path: Path) -> bytes:
    try:
        with open(os.open(path, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            found = os.fstat(file.fileno())
            return file.read() if stat.S_ISREG(found.st_mode) and found.st_size <= MAX_SCRIPT_BYTES else b""
    except OSError:
        return b""
