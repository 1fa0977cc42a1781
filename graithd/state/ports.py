"""Reserves for each session a block of ten ports that no other session has and nothing listens on."""

import contextlib
import errno
import socket
from collections.abc import Iterator

from graithd.state.registry import Registry

BLOCK_SIZE = 10
FIRST_PORT, END_PORT = 20_000, 32_760  # The kernel picks ports for outgoing connections from 32768 up.


class Ports:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._reserved: set[int | None] = set()

    @contextlib.contextmanager
    def reserve(self) -> Iterator[int | None]:
        """Reserve a block of ten free ports and yield the first port, or yield None if no block is free.

        The block is reserved until the `with` ends, and after that only if a session's record has it as its
        `port`. A deleted session keeps its block, so that a restore gets the same ports.
        """
        taken = self._reserved | {record.port for record in self._registry.records.values()}
        free = (first for first in range(FIRST_PORT, END_PORT, BLOCK_SIZE) if first not in taken)
        first = next(
            (first for first in free if not any(map(_is_in_use, range(first, first + BLOCK_SIZE)))), None
        )
        self._reserved.add(first)
        try:
            yield first
        finally:
            self._reserved.discard(first)


def _is_in_use(port: int) -> bool:
    for family in socket.AF_INET, socket.AF_INET6:
        try:
            with socket.socket(family) as probe:
                probe.bind(("", port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return True
    return False
