"""The agent's data folder, which only its user can read, and the JSON files that agents share in it."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, Generic, TypeVar

import msgspec

from protocol.environment import AGENT_HOME
from protocol.files import check_version, damaged_error, write_atomically
from protocol.paths import Paths, tilde

VERSION = 1


def agent_home() -> Path:
    """Return the agent's data folder."""
    return Path(os.environ.get(AGENT_HOME) or Paths().data / "agent")


def open_to_append(path: Path) -> BinaryIO:
    """Open a file for appending and reading. If it or its folders are missing, create them owner-only."""
    _make_folder(path.parent)
    return open(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600))


@contextlib.contextmanager
def data_lock() -> Iterator[None]:
    """Hold the lock on the built-in agent's data folder, which all of this user's agents share.

    Keep the block short, since every other agent that wants the lock stalls meanwhile.
    """
    with open_to_append(agent_home() / "lock") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def write_private(path: Path, data: bytes) -> None:
    """Replace a file atomically with one that only its owner can read, and create any missing folders."""
    _make_folder(path.parent)
    write_atomically(path, data)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


class VersionedContent(msgspec.Struct):
    """The base class of the content of a `SharedJsonFile`."""

    version: int = VERSION


_Content = TypeVar("_Content", bound=VersionedContent)


class SharedJsonFile(Generic[_Content]):
    """A JSON file in the built-in agent's data folder, which several running agents read and change.

    If the file is damaged, or a newer graith wrote it, an error is raised and the file is never overwritten.
    """

    def __init__(self, name: str, kind: type[_Content]) -> None:
        self._name = name
        self._kind = kind

    @property
    def path(self) -> Path:
        return agent_home() / self._name

    def read(self) -> _Content:
        try:
            text = self.path.read_text("utf-8-sig")
            check_version(tilde(self.path), msgspec.json.decode(text, type=VersionedContent).version, VERSION)
            return msgspec.json.decode(text, type=self._kind)
        except FileNotFoundError:
            return self._kind()
        except ValueError as error:
            raise damaged_error(tilde(self.path), error, "mend it, or remove it") from None

    @contextlib.contextmanager
    def changing(self) -> Iterator[_Content]:
        """Yield the file's content for the block to change, and then write it back, all under `data_lock`."""
        with data_lock():
            yield (content := self.read())
            write_private(self.path, msgspec.json.format(msgspec.json.encode(content)) + b"\n")
