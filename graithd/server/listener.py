"""Opens and closes the daemon's socket, and the files in `XDG_RUNTIME_DIR` that point to it."""

import asyncio
import contextlib
import os
import time
from pathlib import Path

from graithd.server import handlers
from graithd.server.authority import Authority
from graithd.server.connection import ClientConnection
from graithd.server.fifo_listener import FifoListener
from graithd.server.routing import ServerParts

handlers.import_all()

FINISH_TIMEOUT = 30.0
FIRST_REQUEST_TIMEOUT = 1.0


class SocketListener:
    def __init__(self, parts: ServerParts) -> None:
        self.connections: set[ClientConnection] = set()
        self._parts = parts
        self._paths = parts.fleet.paths
        self._authority = Authority(parts.fleet.registry, self._paths.token)
        self._server: asyncio.Server | None = None
        self._inode: int | None = None
        runtime = os.environ.get("XDG_RUNTIME_DIR", "")
        self._runtime_dir = Path(runtime, "graith") if os.path.isdir(runtime) else None

    async def open(self) -> None:
        self._paths.make_run_dir()
        self._paths.socket.unlink(missing_ok=True)
        self._server = await asyncio.get_running_loop().create_unix_server(
            self._connection,
            str(self._paths.socket),
            backlog=1024,
        )
        self._paths.socket.chmod(0o600)
        self._inode = self._socket_inode()
        if self._runtime_dir:
            with contextlib.suppress(OSError):  # No client depends on these files.
                self._runtime_dir.mkdir(0o700, exist_ok=True)
                (self._runtime_dir / "graith.pid").write_text(f"{os.getpid()}\n")
                (self._runtime_dir / "graith.sock").unlink(missing_ok=True)
                (self._runtime_dir / "graith.sock").symlink_to(self._paths.socket)

    async def serve_fifos(self) -> None:
        await FifoListener(self._parts.fleet, lambda: self._connection(piped=True)).run()

    def _connection(self, piped: bool = False) -> ClientConnection:
        return ClientConnection(self._parts, self._authority, self.connections, piped)

    async def reopen_lost_socket(self) -> None:
        """Open the socket again whenever its file has been removed or replaced.

        Cleaners of /tmp remove old sockets, and a restored backup can put a dead one in their place.
        """
        while True:
            await asyncio.sleep(3)
            if self._server and self._paths.data.exists() and self._socket_inode() != self._inode:
                self._server.close()
                await self.open()

    def _socket_inode(self) -> int | None:
        try:
            return self._paths.socket.lstat().st_ino
        except FileNotFoundError:
            return None

    async def close(self) -> None:
        """Accept no more clients, and give the connected ones time to finish their requests."""
        self._paths.socket.unlink(missing_ok=True)
        if self._runtime_dir:
            with contextlib.suppress(OSError):
                (self._runtime_dir / "graith.pid").unlink()
                (self._runtime_dir / "graith.sock").unlink()
        if self._server:
            self._server.close()
        began = time.monotonic()
        while (waited := time.monotonic() - began) < FINISH_TIMEOUT and any(
            c.working or (waited < FIRST_REQUEST_TIMEOUT and not (c.answered or c.waiting))
            for c in self.connections
        ):
            await asyncio.sleep(0.01)
        for connection in self.connections:
            connection.stop_serving()
