"""Carries what a sandboxed CLI has recorded, its notes and its transcripts, beyond its private home.

Notes are instructions to later agents, so those that a sandbox writes go only to other sandboxes, by way of a
folder of graith's. Transcripts go to the user's own folder, from which their CLI can resume them.
"""

import contextlib
import hashlib
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import msgspec

from graithd.sandbox.untrusted_folder import UntrustedFolder
from protocol.files import write_atomically

MAX_FILES = 500
MAX_NOTE_SIZE = 256 << 10
MAX_TRANSCRIPT_SIZE = 256 << 20
MAX_TOTAL_SIZE = 1 << 30


class _Handover(msgspec.Struct):
    """What a launch was given. The keys of `notes` and `transcripts` are folders of the private home."""

    notes: dict[str, str]  # Each value is the folder that the sandboxes of a repository share.
    given: dict[str, bytes]  # This has each note's text, by its path in the private home.
    transcripts: dict[str, str]
    users: dict[str, bytes] = {}  # This has the part of each note that was the user's own.


class AgentRecords:
    def __init__(self, home: Path) -> None:
        self._home = UntrustedFolder(home)
        self._handover = home.with_name("records.json")

    def lend(self, notes: dict[str, Path], transcripts: dict[str, Path], store: Path) -> None:
        """Before a launch, give the sandbox the user's notes and those that other sandboxes have left."""
        self.collect()
        handover = _Handover({}, {}, {name: str(folder) for name, folder in transcripts.items()})
        for folder, users in notes.items():
            shared = store / hashlib.sha256(bytes(users)).hexdigest()[:16]
            handover.notes[folder] = str(shared)
            for name in self._note_names(folder):
                self._home.remove(f"{folder}/{name}")
            for name in {path.name for each in (users, shared) for path in each.glob("*.md")}:
                with contextlib.suppress(OSError):
                    handover.users[f"{folder}/{name}"] = own = _read(users / name)
                    text = _with_lines(own, _read(shared / name))
                    self._home.write(f"{folder}/{name}", text)
                    handover.given[f"{folder}/{name}"] = text
        if notes or transcripts:
            write_atomically(self._handover, msgspec.json.encode(handover), sync=False)

    def collect(self) -> None:
        """After a launch, keep the notes and the transcripts that it has written."""
        try:
            handover = msgspec.json.decode(self._handover.read_bytes(), type=_Handover)
        except (OSError, msgspec.DecodeError):
            return
        for folder, shared in handover.notes.items():
            with contextlib.suppress(OSError):
                self._collect_notes(folder, Path(shared), handover)
        for folder, users in handover.transcripts.items():
            self._collect_transcripts(folder, Path(users))
        self._handover.unlink(missing_ok=True)

    def _collect_notes(self, folder: str, shared: Path, handover: _Handover) -> None:
        given = handover.given
        earlier = {Path(path).name for path in given if path.startswith(f"{folder}/")}
        for name in {*self._note_names(folder), *earlier}:
            old, new = given.get(f"{folder}/{name}", b""), self._home.read(f"{folder}/{name}", MAX_NOTE_SIZE)
            if new == old:
                continue
            # Another sandbox may have added lines meanwhile, as each does to the index of the notes.
            added = [line for line in _read(shared / name).splitlines() if line not in old.splitlines()]
            # The user's own lines are not stored, so that they can still change or remove them.
            users = {*handover.users.get(f"{folder}/{name}", b"").splitlines()}
            own = b"".join(
                line for line in (new or b"").splitlines(True) if line.rstrip(b"\r\n") not in users
            )
            if text := _with_lines(own, b"\n".join(added)):
                shared.mkdir(0o700, parents=True, exist_ok=True)
                write_atomically(shared / name, text, sync=False)
            else:
                (shared / name).unlink(missing_ok=True)

    def _collect_transcripts(self, folder: str, users: Path) -> None:
        room = MAX_TOTAL_SIZE
        for name in islice(self._home.files_below(folder, ".jsonl"), MAX_FILES):
            content = self._home.read(f"{folder}/{name}", min(room, MAX_TRANSCRIPT_SIZE)) or b""
            room -= len(content)
            # The user may have gone on with the conversation outside, so their copy is only ever added to.
            with contextlib.suppress(OSError):
                if len(content) > len(old := _read(users / name)) and content.startswith(old):
                    (users / name).parent.mkdir(0o700, parents=True, exist_ok=True)
                    write_atomically(users / name, content, sync=False)

    def _note_names(self, folder: str) -> Iterator[str]:
        return (name for name in islice(self._home.files_below(folder, ".md"), MAX_FILES) if "/" not in name)


def _read(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""


def _with_lines(text: bytes, more: bytes) -> bytes:
    """Return a text, followed by those lines of another that it lacks."""
    if not text:
        return more
    known = {*text.splitlines()}
    added = [line + b"\n" for line in more.splitlines() if line not in known]
    return b"".join([text.removesuffix(b"\n"), b"\n", *added]) if added else text
