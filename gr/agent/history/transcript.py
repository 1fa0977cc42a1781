"""Reads and writes transcripts: append-only JSON Lines files, which are synced after each write."""

import contextlib
import fcntl
import os
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from gr.agent import outside
from gr.agent.data_dir import agent_home
from gr.agent.history.entries import (
    FORMAT,
    VERSION,
    ConversationSetup,
    Prompt,
    TranscriptEntry,
    TranscriptHeader,
)
from gr.agent.history.migration import migrate_entry
from gr.agent.workspace import real_path
from protocol.agent_data import PURGED_SANDBOXES, open_to_append
from protocol.errors import GraithError
from protocol.files import check_version
from protocol.paths import Paths, tilde

_ID = re.compile(r"\w[\w-]{0,127}", re.ASCII)
_CUT = b" (cut short)\n"  # This is appended to a line that a crash left unfinished.
_decode_entry = msgspec.json.Decoder(TranscriptEntry).decode


def path_of(conversation: str) -> Path:
    if not _ID.fullmatch(conversation):
        raise GraithError(
            "invalid", f"{conversation[:80]!r} is no conversation id", "use letters, digits and -"
        )
    return agent_home() / "conversations" / f"{conversation}.jsonl"


def sandboxed_transcripts() -> dict[str, Path]:
    """Return the transcripts of sandboxed sessions, purged or not, by id. Of copies, the latest counts.

    An agent could have written anything in them, so they are resumed only when the person gives their id.
    """
    if outside.is_sandboxed():
        return {}
    paths = [
        *Paths().sandboxes.glob("*/home/agent/conversations/*.jsonl"),
        *real_path(agent_home() / PURGED_SANDBOXES).glob("*/conversations/*.jsonl"),
    ]
    found = []
    for path in paths:
        with contextlib.suppress(OSError):
            if _ID.fullmatch(path.stem) and real_path(path) == path and path.is_file():
                found.append((path.stat().st_mtime, path))
    return {path.stem: path for _, path in sorted(found)}


def all_transcripts() -> dict[str, Path]:
    own = (agent_home() / "conversations").glob("*.jsonl")
    return sandboxed_transcripts() | {path.stem: path for path in own}


def find(prefix: str) -> Path:
    """Return the path of the one transcript whose id is `prefix`, or begins with it."""
    if (exact := path_of(prefix)).is_file():
        return exact
    known = all_transcripts()
    match [known[prefix]] if prefix in known else [known[id] for id in known if id.startswith(prefix)]:
        case [path]:
            return path
        case []:
            raise GraithError("not_found", f"there is no conversation {prefix}", "/resume lists them")
        case paths:
            raise GraithError(
                "ambiguous", f"{len(paths)} conversations begin with {prefix}", "give more of the id"
            )


def read(path: Path, warn: Callable[[str], None]) -> Iterator[TranscriptEntry]:
    """Yield a transcript's entries, and skip the lines that cannot be decoded.

    `warn` is called for each such line, unless the line is only unfinished, as after a crash.
    """
    with path.open("rb") as lines:
        _read_header(path, lines)
        for number, line in enumerate(lines, 2):
            try:
                yield migrate_entry(_decode_entry(line.removesuffix(_CUT)))
            except ValueError:
                if line.strip() and line.endswith(b"\n") and not line.endswith(_CUT):
                    warn(f"line {number} of {tilde(path)} is damaged, so the conversation goes on without it")


def _read_header(path: Path, lines: BinaryIO) -> TranscriptHeader:
    try:
        start = msgspec.json.decode(lines.readline(), type=TranscriptHeader)
    except ValueError:
        start = None
    if not start or start.format != FORMAT:
        raise GraithError("damaged_data", f"{tilde(path)} is damaged, or is not a graith transcript")
    check_version(tilde(path), start.version, VERSION)
    return start


def lineage(conversation: str) -> list[str]:
    """Return the conversation's id, then the id of the one that it was forked from, and so on."""
    ids = [conversation]
    with contextlib.suppress(GraithError, FileNotFoundError):
        while True:
            with (path := path_of(ids[-1])).open("rb") as lines:
                source = _read_header(path, lines).forked_from
            if not source or source in ids:
                break
            ids.append(source)
    return ids


class ListedConversation(NamedTuple):
    id: str
    changed: float
    title: str


def conversations_in(folder: Path, sandboxed: bool = False) -> Iterator[ListedConversation]:
    """Yield the conversations that were begun in `folder`, the most recently changed first.

    They are the agent's own, or with `sandboxed` those of sandboxed sessions.
    """
    paths = (
        sandboxed_transcripts().values() if sandboxed else (agent_home() / "conversations").glob("*.jsonl")
    )
    files = [(path.stat().st_mtime, path) for path in paths]
    for changed, path in sorted(files, reverse=True):
        try:
            entries = read(path, lambda warning: None)
            setup = next(entries, None)
            if isinstance(setup, ConversationSetup) and setup.folder == str(folder):
                typed = (entry.text for entry in entries if isinstance(entry, Prompt) and entry.typed)
                yield ListedConversation(path.stem, changed, next(typed, ""))
        except GraithError:
            continue  # Resuming the conversation by its id reports the error.


class Transcript:
    """Appends to a transcript, and locks it against other agents. The file is created on first use."""

    def __init__(self, path: Path, forked_from: str | None = None) -> None:
        self.path = path
        self._forked_from = forked_from
        self._file: BinaryIO | None = None

    def lock(self) -> BinaryIO:
        if not self._file:
            file = open_to_append(self.path)
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                cause = f"another agent has the conversation {self.path.stem} open"
                raise GraithError("in_use", cause, "add --fork to continue in a copy") from None
            self._file = file
        return self._file

    def append(self, entries: list[TranscriptEntry]) -> None:
        fd = self.lock().fileno()
        if size := os.fstat(fd).st_size:
            lead = b"" if os.pread(fd, 1, size - 1) == b"\n" else _CUT
        else:
            lead = (
                msgspec.json.encode(TranscriptHeader(FORMAT, VERSION, datetime.now(UTC), self._forked_from))
                + b"\n"
            )
        data = memoryview(lead + msgspec.json.Encoder().encode_lines(entries))
        while data:
            data = data[os.write(fd, data) :]
        os.fsync(fd)

    def close(self) -> None:
        if self._file:
            self._file.close()
