"""Connects the daemon to the keeper, to start agents and hear of their exits. It replaces a dead keeper."""

import asyncio
import contextlib
import logging
import os
import socket
import subprocess
import sys
import time
from dataclasses import dataclass, field
from typing import NamedTuple

import psutil

from graithd.keeper.channel import KeeperChannel, KeeperMessage
from graithd.keeper.processes import identify, watch_exit
from protocol.errors import GraithError
from protocol.paths import Paths

log = logging.getLogger(__name__)

START_TIMEOUT = 10.0


class SpawnRequest(NamedTuple):
    """A request to the keeper to start a process. It is never stored, because `env` may hold secrets."""

    argv: list[str]
    env: dict[str, str]
    cwd: str
    cols: int
    rows: int
    umask: int
    open_files: int


@dataclass
class AgentProcess:
    """An agent's process and PTY. `KeeperLink` owns `fd`, the PTY's master, until `release` is called."""

    launch: str
    pid: int
    fd: int
    started: float
    process: psutil.Process | None = None
    watched: bool = False
    # The code is negative for a signal, and None if the keeper that was the agent's parent died first.
    exit_code: asyncio.Future[int | None] = field(default_factory=asyncio.Future)

    def exited(self, code: int | None = None) -> None:
        if not self.exit_code.done():
            self.exit_code.set_result(code)


class KeeperLink:
    """The daemon's connection to the keeper, and its copy of all that the keeper holds."""

    def __init__(self, paths: Paths, revive_argv: list[str]) -> None:
        self.pid: int | None = None
        self.children: dict[str, AgentProcess] = {}
        self.memos: dict[str, object] = {}
        self._paths = paths
        self._revive_argv = revive_argv
        self._channel: KeeperChannel | None = None
        self._pending_spawns: dict[str, tuple[SpawnRequest, asyncio.Future[AgentProcess]]] = {}
        self._ready = asyncio.Event()
        self._gone = asyncio.Event()
        self._keeper_process: subprocess.Popen[bytes] | None = None
        self._supervisor: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Connect to the keeper, starting one if need be. `children` then has the agents that it holds."""
        await self._connect()
        self._supervisor = asyncio.create_task(self._supervise())

    async def spawn(self, launch: str, request: SpawnRequest) -> AgentProcess:
        spawned: asyncio.Future[AgentProcess] = asyncio.Future()
        self._pending_spawns[launch] = request, spawned
        self._send("spawn", launch=launch, **request._asdict())
        try:
            return await asyncio.wait_for(spawned, 3 * START_TIMEOUT)
        except TimeoutError:
            raise GraithError("keeper", "the keeper does not answer", f"see {self._paths.log}") from None
        finally:
            del self._pending_spawns[launch]

    def release(self, child: AgentProcess) -> None:
        del self.children[child.launch]
        os.close(child.fd)
        self._send("release", launch=child.launch)

    def set_memo(self, key: str, value: object) -> None:
        """Set `memos[key]`, which the keeper holds in memory for the next daemon. None removes the key."""
        if self.memos.pop(key, None) != value:
            self._send("memo", key=key, value=value)
        if value is not None:
            self.memos[key] = value

    def set_restart_command(self, argv: list[str]) -> None:
        """Set the command with which the keeper starts the next daemon."""
        self._revive_argv = argv
        self._send("revive_with", argv=argv)

    async def hand_over(self) -> None:
        """Wait until a keeper has a copy of every PTY, so that the daemon can exit."""
        while not (self._ready.is_set() and self._channel and not self._channel.has_unsent):
            await asyncio.sleep(0.01)

    async def quit(self) -> None:
        if self._supervisor:
            self._supervisor.cancel()
        if self._channel:
            self._send("quit")
            await self._gone.wait()
        self._reap()

    async def _supervise(self) -> None:
        while True:
            await self._gone.wait()
            log.warning("keeper died", extra={"pid": self.pid})
            for child in self.children.values():
                self._watch(child)
            try:
                await self._connect()
            except (GraithError, OSError):
                log.exception("cannot replace the keeper")
                await asyncio.sleep(1)

    async def _connect(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT
        while not self._ready.is_set():
            if time.monotonic() > deadline:
                raise GraithError("keeper", "the keeper did not start", f"see {self._paths.log}")
            if not self._channel:
                self._dial()
            await asyncio.sleep(0.005)

    def _dial(self) -> None:
        """Try once to connect to the keeper, or start a keeper if none listens.

        Once connected, send the restart command, the agents' PTYs, `memos` and the pending spawn requests,
        since the keeper may be a new one.
        """
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(str(self._paths.keeper_socket)):
            connection.close()
            self._reap()
            self._keeper_process = self._keeper_process or self._start_keeper()
            return
        # If the key is not sent, the keeper hangs up and is dialled again.
        with contextlib.suppress(OSError):
            connection.sendall(self._paths.keeper_lock.read_bytes())
        self._channel = KeeperChannel(connection)
        self._gone.clear()
        asyncio.get_running_loop().add_reader(connection, self._read, self._channel)
        self._send("revive_with", argv=self._revive_argv)
        for child in self.children.values():
            self._send("hold", child.fd, launch=child.launch, pid=child.pid, started=child.started)
        for key, value in self.memos.items():
            self._send("memo", key=key, value=value)
        for launch, (request, spawned) in self._pending_spawns.items():
            if not spawned.done():
                self._send("spawn", launch=launch, **request._asdict())

    def _start_keeper(self) -> "subprocess.Popen[bytes]":
        self._paths.make_run_dir()
        files = [self._paths.keeper_lock, self._paths.keeper_socket]
        return subprocess.Popen(
            [sys.executable, "-P", "-E", "-m", "graithd.keeper", *files],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            start_new_session=True,
        )

    def _reap(self) -> None:
        if self._keeper_process and self._keeper_process.poll() is not None:
            self._keeper_process = None

    def _send(self, kind: str, fd: int | None = None, **fields: object) -> None:
        if channel := self._channel:
            channel.send(kind, fd, **fields)
            if channel.has_unsent:
                asyncio.get_running_loop().add_writer(channel.socket, self._flush, channel)

    def _flush(self, channel: KeeperChannel) -> None:
        channel.flush()
        if not channel.has_unsent:
            asyncio.get_running_loop().remove_writer(channel.socket)

    def _read(self, channel: KeeperChannel) -> None:
        try:
            for message in channel.receive():
                self._handle(message)
        except EOFError:
            loop = asyncio.get_running_loop()
            loop.remove_reader(channel.socket)
            loop.remove_writer(channel.socket)
            channel.close()
            self._channel = None
            self._ready.clear()
            self._gone.set()

    def _handle(self, message: KeeperMessage) -> None:
        launch = message.get("launch", "")
        _, spawned = self._pending_spawns.get(launch, (None, None))
        match message["type"]:
            case "ready":
                self.pid = message["pid"]
                self._ready.set()
            case "memo":
                self.memos.setdefault(message["key"], message["value"])
            case "held" if message["fd"] is None:
                log.error("no descriptor is left for an agent's terminal", extra={"pid": message["pid"]})
            case "held" if launch in self.children:
                os.close(message["fd"])
            case "held":
                child = self.children[launch] = AgentProcess(
                    launch, message["pid"], message["fd"], message["started"]
                )
                child.process = identify(child.pid, child.started)
                if not message["child"]:
                    self._watch(child)
                if spawned and not spawned.done():
                    spawned.set_result(child)
            case "exited" if launch in self.children:
                self.children[launch].exited(message["code"])
            case "failed" if spawned and not spawned.done():
                spawned.set_exception(GraithError("spawn", f"cannot start the agent: {message['error']}"))

    def _watch(self, child: AgentProcess) -> None:
        """Watch for the exit of an agent whose parent keeper has died. Its exit code will be unknown."""
        if child.watched:
            return
        child.watched = True
        if child.process and child.process.is_running():
            watch_exit(child.process, child.exited)
        else:
            child.exited()
