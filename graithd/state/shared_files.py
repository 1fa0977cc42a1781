"""Keeps each sandbox's copies of the user's logins and settings up to date, and takes renewed tokens back.

A sandbox gets copies because the CLIs replace these files, which would end a link or a mount, and because it
must not write the originals. All of the state is on disk, so a daemon catches up with whatever happened while
there was none.
"""

import asyncio
import contextlib
import json
import logging
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any

import msgspec

from graithd.agents import renewals
from graithd.agents.adapter import SharedFile, TokenFormat, object_at, read_json
from graithd.agents.renewals import JsonObject, is_spent, parse_object, token_sets
from graithd.state.file_copy import FileCopy
from graithd.state.file_watch import FileWatch
from graithd.state.refresh_locks import LockPlace, RefreshLocks
from protocol.files import write_atomically
from protocol.paths import tilde

log = logging.getLogger(__name__)

RECHECK_INTERVAL = 30.0  # Tokens fall due, and folders are made, with no event to say so.
LOCKED_RECHECK_INTERVAL = 1.0
REST_FACTOR = 4  # An agent that writes its copy without pause gets at most a fifth of the daemon's time.
_RECORD = "copies.json"


class SharedFiles:
    """The copies of all sandboxes. `emit` adds an event of a session to the event log."""

    def __init__(self, sandboxes: Path, ids: Iterable[str], emit: Callable[[str, str, str], None]) -> None:
        self._sandboxes = sandboxes
        self._emit = emit
        self._copies = {each: copies for each in ids if (copies := self._load(each))}
        self._stopped: set[str] = set()
        self._locks = RefreshLocks()
        self._watch = FileWatch()

    def __contains__(self, session_id: str) -> bool:
        return session_id in self._copies

    async def run(self) -> None:
        try:
            while True:
                self._watch.watch(self._watched_paths())
                started = time.thread_time()
                self.synchronize()
                await asyncio.sleep((time.thread_time() - started) * REST_FACTOR)
                interval = LOCKED_RECHECK_INTERVAL if self._locks.are_held else RECHECK_INTERVAL
                await self._watch.wait(interval if self._copies else None)
        finally:
            self._locks.release()

    def share(self, session_id: str, home: Path, files: dict[str, SharedFile]) -> None:
        """Give a session that is about to be launched its copies.

        Its settings are the user's again. It keeps a login that was made in it.
        """
        self.synchronize()
        earlier = {(copy.name, copy.file): copy for copy in self._copies.pop(session_id, [])}
        copies = [earlier.get(each) or FileCopy(str(home), *each) for each in files.items()]
        for copy in copies:
            with _logging_errors(copy.name):
                if not (copy.file.is_login and _holds_login(copy)):
                    copy.home.remove(copy.name)
                    copy.update(_users_content(copy.file))
        self._stopped.discard(session_id)
        self._store(session_id, copies)
        self.synchronize()
        self._watch.wake()

    def stop_sharing(self, session_id: str) -> None:
        """Take a last renewal from a session whose agent has ended, and remove its copies of logins."""
        if session_id in self._copies:
            self._stopped.add(session_id)
            self.synchronize()
            self._watch.wake()

    def forget(self, session_id: str) -> None:
        self.stop_sharing(session_id)
        self._copies.pop(session_id, None)
        self._stopped.discard(session_id)

    def synchronize(self) -> None:
        """Take the tokens that sandboxes have renewed, and pass every change of the user's files on."""
        by_file = defaultdict[SharedFile, dict[FileCopy, str]](dict)
        for session_id, copies in self._copies.items():
            for copy in copies:
                by_file[copy.file][copy] = session_id
        # A CLI saves its tokens before it unlocks. So locks are read first, and are released last.
        held = [
            place
            for file, group in by_file.items()
            for place in self._locks.spread(_lock_places(file, group))
        ]
        for file, group in by_file.items():
            with _logging_errors(file.source):
                self._synchronize_file(file, group)
        self._locks.release(but=held)
        for session_id in self._stopped & self._copies.keys():
            with _logging_errors(session_id):
                self._drop_unchanged(session_id)

    def _synchronize_file(self, file: SharedFile, copies: dict[FileCopy, str]) -> None:
        content = _users_content(file)
        if (form := file.tokens) and content is not None:
            if (users := parse_object(content)) is None:
                return  # The user's CLI is writing the file in place.
            if renewers := _take_renewals(users, form, [*copies]):
                content = json.dumps(users, indent=2).encode()
                write_atomically(Path(os.path.realpath(file.source)), content, keep_mode=True)
            for copy in renewers:
                self._emit(copies[copy], "login", f"renewed the login in {tilde(file.source)}")
            spent = [keys for keys, tokens in token_sets(users, form) if is_spent(tokens, form)]
        else:
            spent = []
        for copy, session_id in copies.items():
            # If the user's CLI was refused, this sandbox's may be about to save the tokens that it got first.
            given = parse_object(copy.given) if spent else None
            if copy.given == content or (form and any(object_at(given, *k).get(form.refresh) for k in spent)):
                continue
            with _logging_errors(copy.name):
                copy.update(content)
                self._store(session_id, self._copies[session_id])

    def _drop_unchanged(self, session_id: str) -> None:
        """Stop following a stopped session's files, but for a login that only it has."""
        copies, kept = self._copies[session_id], []
        for copy in (each for each in copies if each.file.is_login):
            if _holds_login(copy) and copy.home.read(copy.name) != copy.given:
                kept.append(copy)
            else:
                copy.home.remove(copy.name)
        if kept != copies:
            self._store(session_id, kept)

    def _watched_paths(self) -> Iterable[Path]:
        for copy in (copy for copies in self._copies.values() for copy in copies):
            for source in filter(None, (copy.file.source, copy.file.overlay)):
                yield from map(Path, (source, os.path.realpath(source)))
            if copy.file.tokens:
                yield Path(copy.home_path, copy.name)
                yield from (place.folder / place.name for place in _lock_places(copy.file, [copy]))

    def _load(self, session_id: str) -> list[FileCopy]:
        try:
            record = (self._sandboxes / session_id / _RECORD).read_bytes()
            return msgspec.json.decode(record, type=list[FileCopy])
        except (OSError, msgspec.DecodeError):
            return []

    def _store(self, session_id: str, copies: list[FileCopy]) -> None:
        record = self._sandboxes / session_id / _RECORD
        if copies:
            self._copies[session_id] = copies
            write_atomically(record, msgspec.json.encode(copies), sync=False)
        else:
            self._copies.pop(session_id, None)
            record.unlink(missing_ok=True)


def _take_renewals(users: JsonObject, form: TokenFormat, copies: list[FileCopy]) -> list[FileCopy]:
    """Put in the user's login the tokens that sandboxes have renewed, and return the copies that had them."""
    documents = [(copy, parse_object(copy.given), copy.read()) for copy in copies]
    renewers = []
    for keys, current in token_sets(users, form):
        # Only a sandbox that was given the current tokens can have renewed them.
        holders = [
            (copy, old, object_at(own, *keys))
            for copy, given, own in documents
            if (old := object_at(given, *keys)).get(form.refresh)
            and (is_spent(current, form) or renewals.same_tokens(old, current, form))
        ]
        was_refused = is_spent(current, form) or any(is_spent(new, form) for _, _, new in holders)
        for copy, old, new in holders:
            if renewals.is_renewal(old, new, form, was_refused) and not copy.has_changed_account():
                renewals.take_renewal(users, keys, new, form)
                renewers.append(copy)
                break
    return renewers


def _holds_login(copy: FileCopy) -> bool:
    """Whether a copy has anything worth keeping: it is there, and has none of the user's tokens blanked."""
    if not (form := copy.file.tokens):
        return bool(copy.home.read(copy.name))
    own, given = copy.read(), parse_object(copy.given) or {}
    return bool(own) and not any(is_spent(object_at(own, *keys), form) for keys, _ in token_sets(given, form))


def _users_content(file: SharedFile) -> bytes | None:
    content = Path(file.source).read_bytes() if os.path.isfile(file.source) else None
    if file.overlay and os.path.isfile(file.overlay) and (overlay := read_json(Path(file.overlay))):
        return json.dumps(_overlaid(parse_object(content), overlay)).encode()
    return content


def _overlaid(below: Any, above: Any) -> Any:
    """Combine two layers of settings: objects are merged, lists are joined, and otherwise the upper wins."""
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _overlaid(below.get(key), value) for key, value in above.items()}
    return below + above if isinstance(below, list) and isinstance(above, list) else above


def _lock_places(file: SharedFile, copies: Iterable[FileCopy]) -> list[LockPlace]:
    if not (file.tokens and (lock := file.tokens.lock)):
        return []
    own = (LockPlace(Path(copy.home_path), str(PurePath(copy.name).with_name(lock))) for copy in copies)
    return [LockPlace(Path(file.source).parent, lock), *own]


@contextlib.contextmanager
def _logging_errors(subject: str) -> Iterator[None]:
    """Log a failure and go on, since one file that an agent has spoilt must not hold up the others."""
    try:
        yield
    except (OSError, RecursionError) as error:
        log.warning("cannot share a file with a sandbox", extra={"subject": subject, "error": str(error)})
