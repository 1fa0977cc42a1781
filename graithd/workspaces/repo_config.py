"""Reads a repository's `.graith.toml` from the main checkout, and records whether the user trusts it."""

import hashlib
import os
from pathlib import Path

import msgspec

from graithd.workspaces.workspace import Repository
from protocol.config.load import parse_table, read_config
from protocol.config.schema import Duration
from protocol.errors import GraithError
from protocol.files import write_atomically
from protocol.messages.work import Trusted
from protocol.paths import Paths, tilde

REPO_CONFIG_FILE = ".graith.toml"
MAX_FILE_BYTES = 64 << 10


class RepoConfig(msgspec.Struct):
    """The settings in a repository's `.graith.toml`."""

    setup: str = ""
    check: str = ""
    teardown: str = ""
    timeout: Duration = Duration(1800)
    # A change to a path that matches one of these `fnmatch` patterns makes `setup` run again.
    setup_inputs: list[str] | None = None


def read_trusted_config(paths: Paths, repo: Repository) -> RepoConfig:
    """Return the settings in a repository's `.graith.toml`. Raise an error if the user has not trusted them.

    The trust covers the file's exact text. A trusted file that has been removed is an error too, since its
    check would otherwise vanish unnoticed.
    """
    text, file, was_trusted = _read(repo), _file(repo), _trust_file(paths, repo).exists()
    if text is None and was_trusted:
        raise GraithError("untrusted", f"{tilde(file)} is gone", "put it back, or run `gr trust --revoke`")
    config = parse_table(text or "", file, RepoConfig)
    if (was_trusted or config != RepoConfig()) and not _is_trusted(paths, repo, text or ""):
        cause = f"{tilde(file)} {'has changed' if was_trusted else 'is not trusted'}"
        raise GraithError("untrusted", cause, "read it, and then run `gr trust` there")
    return config


def trust(paths: Paths, repo: Repository, wanted: bool | None) -> Trusted:
    """Record that the user trusts a repository's `.graith.toml` as it is now, if `wanted` is True.

    False revokes the trust, and None changes nothing. Return the file's path and text, and whether it is then
    trusted.
    """
    text = _read(repo)
    if wanted is False:
        _trust_file(paths, repo).unlink(missing_ok=True)
    elif text is None:
        raise GraithError("not_found", f"there is no {tilde(_file(repo))}")
    elif wanted:
        _check_no_break_spaces(parse_table(text, _file(repo), RepoConfig), text, _file(repo))
        paths.trusted.mkdir(exist_ok=True)
        write_atomically(_trust_file(paths, repo), _digest(text), sole_writer=True)
    return Trusted(str(_file(repo)), _is_trusted(paths, repo, text or ""), text or "")


def move_trust(paths: Paths, old: Repository, new: Repository) -> None:
    """Carry the user's trust in a `.graith.toml` over to the path that its repository has moved to."""
    if _trust_file(paths, old).exists() and not _trust_file(paths, new).exists():
        write_atomically(_trust_file(paths, new), _trust_file(paths, old).read_bytes(), sole_writer=True)
    if not old.exists:
        _trust_file(paths, old).unlink(missing_ok=True)


def _check_no_break_spaces(config: RepoConfig, text: str, file: Path) -> None:
    """Raise an error if a command has a no-break space, which a shell does not treat as a space.

    With such spaces, `CI=true npm test` only sets a variable, and so would always pass.
    """
    if "\xa0" in text and "\xa0" in config.setup + config.check + config.teardown:
        line = text.count("\n", 0, text.index("\xa0")) + 1
        cause = f"line {line} of {tilde(file)} has a no-break space, which a shell does not treat as a space"
        raise GraithError("config", cause, "type a plain space, or write \\u00a0 if you mean it")


def _file(repo: Repository) -> Path:
    return Path(repo.path, REPO_CONFIG_FILE)


def _read(repo: Repository) -> str | None:
    if not (file := _file(repo)).is_file():
        return None
    if file.stat().st_size > MAX_FILE_BYTES:
        raise GraithError("too_large", f"{tilde(file)} is over the limit of 64 KiB")
    return read_config(file)


def _trust_file(paths: Paths, repo: Repository) -> Path:
    return paths.trusted / hashlib.sha256(os.fsencode(repo.git_dir)).hexdigest()


def _digest(text: str) -> bytes:
    return hashlib.sha256(text.encode()).hexdigest().encode()


def _is_trusted(paths: Paths, repo: Repository, text: str) -> bool:
    mark = _trust_file(paths, repo)
    return mark.exists() and mark.read_bytes() == _digest(text)
