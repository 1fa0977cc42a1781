"""The agent's data folder, which only its user can read, and the JSON files that agents share in it."""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from gr.agent import outside
from protocol.agent_data import make_private_folder, open_to_append
from protocol.environment import AGENT_CONFIG, AGENT_HOME
from protocol.files import check_version, damaged_error, write_atomically
from protocol.messages.builtin import AgentFile, AgentFileKind, ChangeSharedFile
from protocol.paths import Paths, default_config, tilde

VERSION = 1


def agent_home() -> Path:
    """Return the agent's data folder."""
    return Path(os.environ.get(AGENT_HOME) or Paths().data / "agent")


def config_folder() -> Path:
    """Return graith's config folder, which holds the person's instructions, skills, hooks and plugins."""
    return Path(os.environ.get(AGENT_CONFIG) or default_config().parent)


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
    make_private_folder(path.parent)
    write_atomically(path, data)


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
            return self._decode(self.path.read_bytes(), tilde(self.path))
        except FileNotFoundError:
            return self._kind()

    @contextlib.contextmanager
    def changing(self) -> Iterator[_Content]:
        """Yield the file's content for the block to change, and then write it back, all under `data_lock`."""
        with data_lock():
            yield (content := self.read())
            write_private(self.path, _encode(content))

    def _decode(self, data: bytes, source: str) -> _Content:
        try:
            text = data.decode("utf-8-sig")
            check_version(source, msgspec.json.decode(text, type=VersionedContent).version, VERSION)
            return msgspec.json.decode(text, type=self._kind)
        except ValueError as error:
            raise damaged_error(source, error, "mend it, or remove it") from None


class LayeredJsonFile(SharedJsonFile[_Content]):
    """A file of the person's settings that also applies in a session's sandbox, which cannot change it.

    There, `changing` changes a file of the same name that the repository's sandboxed sessions share. A
    sandbox that an earlier release made has a file of its own, and goes on with that.
    """

    def __init__(self, name: AgentFileKind, kind: type[_Content]) -> None:
        super().__init__(name, kind)
        self._file_kind = name

    def layers(self) -> list[_Content]:
        """Return the content of each file that applies, with the person's last."""
        served = outside.read_files(self._file_kind) if outside.is_sandboxed() else []
        return [self.read(), *map(self._decode_served, reversed(served))]

    @contextlib.contextmanager
    def changing(self) -> Iterator[_Content]:
        if not outside.is_sandboxed() or self.path.exists():
            with super().changing() as content:
                yield content
            return
        file = next((each for each in outside.read_files(self._file_kind) if each.shared), None)
        yield (content := self._decode_served(file) if file else self._kind())
        outside.request(ChangeSharedFile(self._name, file.text if file else None, _encode(content).decode()))

    def _decode_served(self, file: AgentFile) -> _Content:
        source = f"the {file.name} of this repository's sandboxes" if file.shared else f"your {file.name}"
        return self._decode(file.text.encode(), source)


def of_project(projects: dict[str, list[str]], project: str) -> list[list[str]]:
    """Return the lists in a file's table of projects that apply to `project`.

    A sandbox is given only those of its own repository, under whichever path that had when they were saved.
    """
    return [each for path, each in projects.items() if path == project or outside.is_sandboxed()]


def _encode(content: VersionedContent) -> bytes:
    return msgspec.json.format(msgspec.json.encode(content)) + b"\n"
