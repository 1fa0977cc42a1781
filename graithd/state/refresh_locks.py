"""Makes CLIs that share a login, each in a folder of its own, take turns to renew it.

Such a CLI locks by making a folder beside its login. While one of them has that folder, graith makes it for
all the others. They wait for it, and then read their login again, which by then has the new tokens.
"""

import contextlib
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from graithd.sandbox.untrusted_folder import UntrustedFolder

MAX_LOCK_AGE = 15.0  # A CLI touches a lock that it holds, so an older one was left by a CLI that has died.


class LockPlace(NamedTuple):
    folder: Path
    name: str


class RefreshLocks:
    def __init__(self) -> None:
        self._made: set[LockPlace] = set()

    @property
    def are_held(self) -> bool:
        return bool(self._made)

    def spread(self, places: list[LockPlace], is_renewing: bool) -> list[LockPlace]:
        """Take the lock in all the places, and return them, if a CLI holds it in one or if `is_renewing`."""
        if not (is_renewing or any(_is_held(place) for place in places if place not in self._made)):
            return []
        for place in {*places} - self._made:
            with contextlib.suppress(OSError):
                UntrustedFolder(place.folder).make_folder(place.name)
                self._made.add(place)
        return places

    def release(self, but: Iterable[LockPlace] = ()) -> None:
        for place in self._made - {*but}:
            self._made.remove(place)
            with contextlib.suppress(OSError):
                UntrustedFolder(place.folder).remove_folder(place.name)


def _is_held(place: LockPlace) -> bool:
    status = UntrustedFolder(place.folder).status(place.name)
    return bool(status and abs(time.time() - status.st_mtime) < MAX_LOCK_AGE)
