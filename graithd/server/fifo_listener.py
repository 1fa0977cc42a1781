"""Accepts connections through FIFOs, for agents whose sandbox forbids sockets. See `protocol.pipes`."""

import asyncio
import contextlib
import logging
import os
import re
import socket
import stat
import sys
from collections.abc import Callable
from pathlib import Path

from graithd.state.environment import doorbell_path
from graithd.state.fleet import Fleet
from graithd.state.records import Record
from protocol.pipes import fifo_paths

log = logging.getLogger(__name__)

MAX_CALLERS = 256
# macOS needs polling: its kqueue reports neither a FIFO's end nor a write that is larger than its buffer.
_POLL_INTERVAL = 0.05 if sys.platform == "darwin" else None


class FifoListener:
    """Accepts connections through FIFOs from each running agent whose sandbox may forbid sockets.

    Each such agent has a doorbell: a FIFO to which a command writes the id of the two FIFOs that it wants to
    talk through.
    """

    def __init__(self, fleet: Fleet, connection: Callable[[], asyncio.BaseProtocol]) -> None:
        self._fleet = fleet
        self._connection = connection
        self._doorbells: dict[str, tuple[Path, int]] = {}
        self._callers: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        with self._fleet.registry.subscribe() as changes:
            changed = {session.id for session in self._fleet.running()}
            while True:
                for session_id in changed:
                    try:
                        self._update(session_id)
                    except OSError as error:
                        log.error("cannot set up a doorbell", extra={"session": session_id, "error": error})
                changed = await changes.take()

    def _update(self, session_id: str) -> None:
        fleet, loop = self._fleet, asyncio.get_running_loop()
        session = fleet.sessions.get(session_id)
        record = session.record if session else None
        adapter = session.monitor.traits.adapter if session else None
        is_confined = bool(record and record.sandbox) or bool(adapter and adapter.blocks_sockets)
        wanted = is_confined and record and record.status == "running"
        if session_id in self._doorbells and not (record and wanted and self._is_in_place(record)):
            path, fd = self._doorbells.pop(session_id)
            loop.remove_reader(fd)
            os.close(fd)
            path.unlink(missing_ok=True)
        if record and wanted and session_id not in self._doorbells:
            path = doorbell_path(fleet.paths, record)
            path.unlink(missing_ok=True)
            os.mkfifo(path, 0o600)
            # The daemon opens it for writing too, and so never reads an end of file.
            fd = _open_fifo(str(path), os.O_RDWR)
            self._doorbells[session_id] = path, fd
            loop.add_reader(fd, self._accept_callers, path, fd)

    def _is_in_place(self, record: Record) -> bool:
        path, _ = self._doorbells[record.id]
        return path == doorbell_path(self._fleet.paths, record) and path.exists()

    def _accept_callers(self, doorbell: Path, fd: int) -> None:
        with contextlib.suppress(BlockingIOError):
            for caller in re.findall(rb"([0-9a-f]{16})\n", os.read(fd, 17 * 64)):
                if len(self._callers) < MAX_CALLERS:
                    self._callers.add(
                        task := asyncio.create_task(self._bridge(str(doorbell), caller.decode()))
                    )
                    task.add_done_callback(self._callers.discard)

    async def _bridge(self, doorbell: str, caller: str) -> None:
        """Copy between a command's two FIFOs and a new connection to the daemon, until either ends."""
        up_path, down_path = fifo_paths(doorbell, caller)
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            stack.callback(os.close, up := _open_fifo(up_path, os.O_RDONLY))
            stack.callback(os.close, down := _open_fifo(down_path, os.O_WRONLY))
            ours, theirs = socket.socketpair()
            stack.enter_context(ours).setblocking(False)
            stack.callback(os.close, copy := os.dup(ours.fileno()))
            await asyncio.get_running_loop().connect_accepted_socket(self._connection, theirs)
            pumps = [asyncio.create_task(_pump(*ends)) for ends in ((up, ours.fileno()), (copy, down))]
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
            for pump in pumps:
                pump.cancel()
            await asyncio.wait(pumps)


def _open_fifo(path: str, flags: int) -> int:
    """Open a FIFO, and refuse a link or any other kind of file, since the agent can write to the folder."""
    fd = os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW)
    if not stat.S_ISFIFO(os.fstat(fd).st_mode):
        os.close(fd)
        raise OSError(f"{path} is not a pipe")
    return fd


async def _pump(source: int, sink: int) -> None:
    loop = asyncio.get_running_loop()
    with contextlib.suppress(OSError):
        while True:
            await _ready(source, loop.add_reader, loop.remove_reader)
            try:
                if not (data := os.read(source, 1 << 16)):
                    return
            except BlockingIOError:
                continue
            while data:
                await _ready(sink, loop.add_writer, loop.remove_writer)
                with contextlib.suppress(BlockingIOError):
                    data = data[os.write(sink, data) :]


async def _ready(fd: int, watch: Callable[..., object], unwatch: Callable[[int], object]) -> None:
    ready = asyncio.Event()
    watch(fd, ready.set)
    try:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(ready.wait(), _POLL_INTERVAL)
    finally:
        unwatch(fd)
