"""A repository's `.graith.toml`: read from the main checkout, and run only as the person trusted it."""

import hashlib
import os
from pathlib import Path

import msgspec

from graithd.sessions.state_file import write_atomically
from graithd.workspaces.workspace import Repository
from protocol.config.load import parse_table, read_config
from protocol.config.schema import Duration
from protocol.errors import GraithError
from protocol.messages.work import Trusted
from protocol.paths import Paths, tilde

NAME = ".graith.toml"
LARGEST = 64 << 10


class Project(msgspec.Struct):
    setup: str = ""
    check: str = ""
    teardown: str = ""
    timeout: Duration = Duration(1800)


def trusted_project(paths: Paths, repo: Repository) -> Project:
    """Raises if there is a file that is not trusted."""
    if (text := _read(repo)) is None:
        return Project()
    project = parse_table(text, _file(repo), Project)
    if (project.setup or project.check or project.teardown) and not _is_trusted(paths, repo, text):
        cause = f"{tilde(_file(repo))} {'has changed' if _mark(paths, repo).exists() else 'is not trusted'}"
        raise GraithError("untrusted", cause, "read it, and then run `gr trust` there")
    return project


def trust(paths: Paths, repo: Repository, wanted: bool | None) -> Trusted:
    text = _read(repo)
    if wanted is False:
        _mark(paths, repo).unlink(missing_ok=True)
    elif text is None:
        raise GraithError("not_found", f"there is no {tilde(_file(repo))}")
    elif wanted:
        parse_table(text, _file(repo), Project)
        paths.trusted.mkdir(exist_ok=True)
        write_atomically(_mark(paths, repo), _digest(text))
    return Trusted(str(_file(repo)), _is_trusted(paths, repo, text or ""), text or "")


def _file(repo: Repository) -> Path:
    return Path(repo.path, NAME)


def _read(repo: Repository) -> str | None:
    if not (file := _file(repo)).is_file():
        return None
    if file.stat().st_size > LARGEST:
        raise GraithError("too_large", f"{tilde(file)} is over the limit of 64 KiB")
    return read_config(file)


def _mark(paths: Paths, repo: Repository) -> Path:
    return paths.trusted / hashlib.sha256(os.fsencode(repo.git_dir)).hexdigest()


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).hexdigest().encode()


def _is_trusted(paths: Paths, repo: Repository, text: str) -> bool:
    mark = _mark(paths, repo)
    return mark.exists() and mark.read_bytes() == _digest(text)
