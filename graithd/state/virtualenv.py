"""Builds the overlay: a virtualenv in a session's tree that stands in for the person's.

The overlay has the person's packages and programs, but its editable installs lead to the session's tree.
Whatever the session installs goes into the overlay.
"""

import contextlib
import errno
import glob
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from graithd.workspaces.workspace import remove_tree

OVERLAY = ".graith-venv"

_BASE_KEY = "graith-base"
# Activating the person's virtualenv would undo the overlay. A PATH with no `gr` is given the daemon's own.
_LEFT_OUT = re.compile(r"(?i)(de)?activate.*|gr|graithd|__pycache__")
_INTERPRETER = re.compile(r"(python|pypy)[\d.]*t?")
_PYTHON_SCRIPT = re.compile(rb"#![^\n]*(python|pypy)|#!/bin/sh\n'''exec'")
_NEEDS_OWN_PREFIX = "conda", "mamba"
# This matches the script that installers write for an entry point, whose code works from any folder.
_LAUNCHER = re.compile(
    rb"(?:#!/bin/sh\n'''exec'.*\n' '''|#!.*)\n"
    rb"(?P<code>(?:(?:#.*|import \w+|from (?!__)[\w.]+ import \w+)?\n)+if __name__ == .*\n(?> +.*sys\..*\n)+)"
)
_MAX_LAUNCHER_BYTES = 1024
_MAPPING = re.compile(r"^MAPPING\b.*", re.M)  # In setuptools' finder, this maps each package to its folder.
# These are the prefixes of Pythons, seen from the parent of a `bin` or of pyenv's, asdf's or mise's `shims`.
_PREFIXES = {"bin": ["."], "shims": ["versions/*", "installs/python/*"]}


def is_virtualenv(prefix: Path) -> bool:
    """Whether `prefix` is a virtualenv, or a conda environment that has Python."""
    is_marked = os.path.isfile(prefix / "pyvenv.cfg") or os.path.isdir(prefix / "conda-meta")
    return is_marked and _site_packages(prefix) is not None


def path_files(prefix: Path) -> list[str]:
    """Return the text of each `.pth` file and editable-install finder in the virtualenv `prefix`.

    These are the files in which an editable install names its checkout.
    """
    return [_read(file) for pattern in ("*.pth", "*editable*.py") for file in _find(prefix, pattern)]


def shared_import_paths(env: dict[str, str]) -> list[str]:
    """Return the folders that editable installs add to Pythons outside a virtualenv, as with `--user`."""
    home = glob.escape(env.get("HOME", "/"))
    prefixes = [glob.escape(env.get("PYTHONUSERBASE", "")) or f"{home}/.local", f"{home}/Library/Python/*"]
    for folder in map(Path, filter(os.path.isabs, env.get("PATH", "").split(os.pathsep))):
        prefixes += [f"{glob.escape(str(folder.parent))}/{each}" for each in _PREFIXES.get(folder.name, ())]
    found: list[str] = []
    # Unlike `Path.glob`, this passes over a folder that cannot be read.
    for site in (
        Path(x) for prefix in dict.fromkeys(prefixes) for x in glob.glob(f"{prefix}/lib/py*/*-packages")
    ):
        with contextlib.suppress(OSError):
            found += [line for file in sorted(site.glob("*.pth")) for line in _read(file).splitlines()]
            for mapping in (x for file in site.glob("*editable*.py") for x in _MAPPING.findall(_read(file))):
                found += map(os.path.dirname, re.findall(r"'(/[^']*)'", mapping))
    return list(filter(os.path.isabs, found))


def base_of(prefix: Path) -> Path | None:
    """Return the virtualenv that `make_overlay` built `prefix` from, if there is one and it still exists."""
    base = _settings(prefix).get(_BASE_KEY)
    return Path(base) if base and is_virtualenv(Path(base)) else None


def make_overlay(base: Path, tree: Path, moved: Callable[[str], str]) -> None:
    """Build `.graith-venv` in a session's `tree`, unless it exists: a virtualenv with the packages of `base`.

    Its editable installs lead to `tree`. `moved` rewrites their paths from the person's checkout to there.
    """
    overlay = tree / OVERLAY
    if os.path.lexists(overlay):
        return
    # It is built outside the tree, where a sandboxed agent cannot swap a part of it for a link.
    draft = Path(tempfile.mkdtemp(prefix=".venv-", dir=tree.parent))
    try:
        _write_settings(base, draft)
        _write_site_packages(base, draft, moved)
        _write_programs(base, draft, overlay)
        _write_data(base, draft)
        draft.rename(overlay)
    except OSError as error:
        if error.errno not in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
            raise
    finally:
        remove_tree(draft)


def _write_settings(base: Path, draft: Path) -> None:
    settings = {
        key: value for key, value in _settings(base).items() if key not in ("command", "prompt", "uv")
    }
    settings = {"home": str(base / "bin"), "include-system-site-packages": "false"} | settings
    lines = (f"{key} = {value}\n" for key, value in (settings | {_BASE_KEY: str(base)}).items())
    (draft / "pyvenv.cfg").write_bytes(os.fsencode("".join(lines)))
    (draft / ".gitignore").write_text("*\n")


def _write_site_packages(base: Path, draft: Path, moved: Callable[[str], str]) -> None:
    theirs = _site_packages(base)
    assert theirs
    own = draft / theirs.relative_to(base)
    own.mkdir(parents=True)
    (draft / "lib64").symlink_to("lib")
    lines = [str(theirs)]
    for file in _find(base, "*.pth"):
        for line in filter(str.strip, moved(_read(file)).splitlines()):
            is_code = line.startswith(("#", "import ", "import\t"))
            lines.append(line if is_code else moved(os.path.normpath(theirs / line)))
    # Python reads such files in the order of their names, and what the session installs has to come first.
    (own / "zzz-graith.pth").write_bytes(os.fsencode("\n".join(lines) + "\n"))
    for file in _find(base, "*editable*.py"):
        (own / file.name).write_bytes(os.fsencode(moved(_read(file))))


def _write_programs(base: Path, draft: Path, overlay: Path) -> None:
    (draft / "bin").mkdir()
    for program in (base / "bin").iterdir():
        own = draft / "bin" / program.name
        if _LEFT_OUT.fullmatch(program.name):
            continue
        if _INTERPRETER.fullmatch(program.name):
            own.symlink_to(program.resolve())
        elif program.name not in _NEEDS_OWN_PREFIX and _is_python_script(program):
            own.write_bytes(_script_for(program, overlay / "bin/python"))
            own.chmod(0o755)
        else:
            own.symlink_to(program)


def _script_for(program: Path, python: Path) -> bytes:
    """Return the text of a script that runs the Python script `program` with the interpreter `python`.

    An entry point's code is copied, since a program such as `jupyter` runs the programs beside its own file.
    """
    is_small = program.stat().st_size <= _MAX_LAUNCHER_BYTES
    if is_small and "\\" not in str(python) and (launcher := _LAUNCHER.fullmatch(program.read_bytes())):
        # The shell runs the second line, which to Python is a string.
        start = f"#!/bin/sh\n'''exec' {shlex.quote(str(python))} \"$0\" \"$@\"\n' '''\n"
        return os.fsencode(start) + launcher["code"]
    return os.fsencode(f'#!/bin/sh\nexec {shlex.join([str(python), str(program)])} "$@"\n')


def _write_data(base: Path, draft: Path) -> None:
    """Give the new virtualenv `draft` the `share` and `etc` folders of the virtualenv `base`.

    Packages look for data there, below `sys.prefix`. Files in `share` are linked one by one, so that an
    install replaces only the link. Files in `etc` are copied.
    """
    # Nearly all of a conda environment's data belongs to programs that keep their own prefix.
    part = "jupyter" if (base / "conda-meta").is_dir() else ""
    for name, copy in ("share", os.symlink), ("etc", shutil.copy):
        if (theirs := base / name / part).is_dir():
            with contextlib.suppress(shutil.Error):  # The copy has skipped each file that it could not read.
                shutil.copytree(theirs, draft / name / part, copy_function=copy)


def _is_python_script(program: Path) -> bool:
    """Whether `program` is an executable script whose `#!` line starts a Python.

    Run as it is, such a script would use the person's virtualenv, and so import the person's checkout.
    """
    if not (program.is_file() and os.access(program, os.R_OK | os.X_OK)):
        return False
    with program.open("rb") as file:
        return bool(_PYTHON_SCRIPT.match(file.read(512)))


def _site_packages(prefix: Path) -> Path | None:
    found = (folder for folder in prefix.glob("lib/py*/site-packages") if not folder.parent.is_symlink())
    return max(found, default=None)


def _find(prefix: Path, pattern: str) -> list[Path]:
    folder = _site_packages(prefix)
    return sorted(filter(Path.is_file, folder.glob(pattern))) if folder else []


def _settings(prefix: Path) -> dict[str, str]:
    with contextlib.suppress(FileNotFoundError):
        pairs = (line.partition("=") for line in _read(prefix / "pyvenv.cfg").splitlines())
        return {key.strip(): value.strip() for key, equals, value in pairs if equals}
    return {}


def _read(file: Path) -> str:
    return os.fsdecode(file.read_bytes())
