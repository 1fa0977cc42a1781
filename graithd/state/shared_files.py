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
from collections.abc import Awaitable, Callable, Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import msgspec

from graithd.agents import renewals
from graithd.agents.adapter import SharedFile, TokenFormat, object_at, read_json
from graithd.agents.renewals import JsonObject, is_spent, parse_object, token_sets
from graithd.state.file_copy import FileCopy
from graithd.state.file_watch import FileWatch
from graithd.state.login_checks import VendorAnswer
from graithd.state.refresh_locks import LockPlace, RefreshLocks
from protocol.files import write_atomically
from protocol.paths import tilde

log = logging.getLogger(__name__)

RECHECK_INTERVAL = 30.0  # Tokens fall due, and folders are made, with no event to say so.
LOCKED_RECHECK_INTERVAL = 1.0
REST_FACTOR = 4  # An agent that writes its copy without pause gets at most a fifth of the daemon's time.
FIRST_RETRY_DELAY, MAX_RETRY_DELAY = 2.0, 600.0
_RECORD = "copies.json"


AskVendor = Callable[[str, FileCopy, JsonObject], Awaitable[VendorAnswer | None]]


class _Retry(NamedTuple):
    delay: float
    at: float


class SharedFiles:
    """The copies of all sandboxes. `emit` adds an event of a session to the event log."""

    def __init__(
        self, sandboxes: Path, ids: Iterable[str], emit: Callable[[str, str, str], None], ask: AskVendor
    ) -> None:
        self._ask_vendor = ask
        self._checks: dict[FileCopy, asyncio.Task[None]] = {}
        self._retries: dict[FileCopy, _Retry] = {}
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

    async def forget(self, session_id: str) -> None:
        """Stop following a session whose folder is about to go, once its last renewal has been checked."""
        copies = self._copies.get(session_id, [])
        for copy in copies:
            self._retries.pop(copy, None)
        self.stop_sharing(session_id)
        while checks := [self._checks[copy] for copy in copies if copy in self._checks]:
            await asyncio.wait(checks)
        self._copies.pop(session_id, None)
        self._stopped.discard(session_id)

    def synchronize(self) -> None:
        """Take the tokens that sandboxes have renewed, and pass every change of the user's files on."""
        by_file = defaultdict[SharedFile, dict[FileCopy, str]](dict)
        for session_id, copies in self._copies.items():
            for copy in copies:
                by_file[copy.file][copy] = session_id
        # A CLI saves its tokens before it unlocks. So locks are read first, and are released last.
        held = self._spread_locks(by_file)
        for file, group in by_file.items():
            with _logging_errors(file.source):
                self._synchronize_file(file, group)
        self._locks.release(but=held + (self._spread_locks(by_file) if self._checks else []))
        for session_id in self._stopped & self._copies.keys():
            with _logging_errors(session_id):
                self._drop_unchanged(session_id)

    def _spread_locks(self, by_file: dict[SharedFile, dict[FileCopy, str]]) -> list[LockPlace]:
        return [
            place
            for file, group in by_file.items()
            for place in self._locks.spread(
                _lock_places(file, group), not group.keys().isdisjoint(self._checks)
            )
        ]

    def _synchronize_file(self, file: SharedFile, copies: dict[FileCopy, str]) -> None:
        content = _users_content(file)
        if (form := file.tokens) and content is not None:
            if (users := parse_object(content)) is None:
                return  # The user's CLI is writing the file in place.
            if self._take_renewals(users, form, copies):
                content = _save(file, users)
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
                self._retries.pop(copy, None)
                self._store(session_id, self._copies[session_id])

    def _take_renewals(self, users: JsonObject, form: TokenFormat, copies: dict[FileCopy, str]) -> bool:
        """Begin to check the tokens that sandboxes have renewed, and put in `users` those that cannot be.

        Return whether `users` has changed.
        """
        has_changed = False
        for copy, session_id in copies.items():
            given, own = parse_object(copy.given), copy.read()
            for keys, current in token_sets(users, form):
                old, new = object_at(given, *keys), object_at(own, *keys)
                if not (_can_replace(old, current, form) and renewals.may_be_renewal(old, new, form)):
                    continue
                if copy.file.check and keys == copy.file.check.keys:
                    self._begin_check(session_id, copy, old, new[form.refresh])
                elif renewals.is_timely(current, new, form):
                    renewals.take_renewal(users, keys, new, form)
                    self._emit(session_id, "login", f"renewed a login in {tilde(copy.file.source)}")
                    has_changed = True
        return has_changed

    def _begin_check(self, session_id: str, copy: FileCopy, old: JsonObject, token: str) -> None:
        is_resting = copy in self._retries and time.monotonic() < self._retries[copy].at
        if not (copy in self._checks or is_resting or token == copy.foreign_token):
            self._checks[copy] = asyncio.create_task(self._check(session_id, copy, old, token))

    async def _check(self, session_id: str, copy: FileCopy, old: JsonObject, token: str) -> None:
        """Have the vendor renew a sandbox's refresh token, and take its answer in place of `old`."""
        form = copy.file.tokens
        assert form
        fault: str | None = "its vendor did not confirm it"
        try:
            if answer := await self._ask_vendor(session_id, copy, old | {form.refresh: token}):
                fault = _take_answer(copy, old, token, answer)
        except OSError as error:
            fault = str(error)
        finally:
            del self._checks[copy]
            earlier = self._retries.pop(copy, None)
            if fault:
                delay = min(earlier.delay * 2, MAX_RETRY_DELAY) if earlier else FIRST_RETRY_DELAY
                self._retries[copy] = _Retry(delay, time.monotonic() + delay)
                asyncio.get_running_loop().call_later(delay, self._watch.wake)
        if not fault:
            self._emit(session_id, "login", f"renewed the login in {tilde(copy.file.source)}")
        elif not earlier:
            self._emit(session_id, "login", f"has a login that stays in the session, since {fault}")
        with _logging_errors(session_id):
            self._store(session_id, self._copies.get(session_id, []))
        self.synchronize()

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


def _can_replace(old: JsonObject, current: JsonObject, form: TokenFormat) -> bool:
    """Whether a renewal of `old` counts: only a sandbox that was given the current tokens can renew them."""
    return bool(old.get(form.refresh)) and (
        is_spent(current, form) or renewals.same_tokens(old, current, form)
    )


def _take_answer(copy: FileCopy, old: JsonObject, token: str, answer: VendorAnswer) -> str | None:
    """Save a vendor's answer to a copy's `token` in the user's file, or else return why it is left out."""
    file, form, check = copy.file, copy.file.tokens, copy.file.check
    assert form and check
    users = read_json(Path(file.source))
    current = object_at(users, *check.keys)
    record = read_json(Path(check.account.source)) if check.account else None
    is_users = answer.account == renewals.account_of(current, form, check, record)
    if is_users and _can_replace(old, current, form):
        renewals.take_renewal(users, check.keys, answer.tokens, form)
        _save(file, users)
        return None
    # The check has spent the sandbox's token, so the sandbox needs the new one.
    if (own := copy.read()) and object_at(own, *check.keys).get(form.refresh) == token:
        renewals.take_renewal(own, check.keys, answer.tokens, form)
        copy.home.write(copy.name, json.dumps(own).encode())
        copy.foreign_token = "" if is_users else answer.tokens[form.refresh]
    return "yours has changed meanwhile" if is_users else "it is not of your account"


def _save(file: SharedFile, users: JsonObject) -> bytes:
    content = json.dumps(users, indent=2).encode()
    write_atomically(Path(os.path.realpath(file.source)), content, keep_mode=True)
    return content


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
