"""Stores what `gr sandbox allow --repo` has allowed, in graith's own folder, where no sandbox can write."""

import msgspec

from protocol.files import read_versioned, write_atomically
from protocol.messages.sandbox import Allowance
from protocol.paths import Paths

_FORMAT = "graith-sandbox-allowances"
_VERSION = 1


class _AllowancesFile(msgspec.Struct):
    format: str
    version: int
    repos: dict[str, list[Allowance]]


def read_repo_allowances(paths: Paths) -> dict[str, list[Allowance]]:
    """Return the paths and hosts that `gr sandbox allow --repo` has stored, by the repository's path."""
    stored = read_versioned(paths.repo_allowances, _FORMAT, _VERSION, _AllowancesFile)
    return stored.repos if stored else {}


def write_repo_allowances(paths: Paths, repos: dict[str, list[Allowance]]) -> None:
    stored = _AllowancesFile(_FORMAT, _VERSION, {repo: each for repo, each in repos.items() if each})
    write_atomically(paths.repo_allowances, msgspec.json.encode(stored), sole_writer=True)
