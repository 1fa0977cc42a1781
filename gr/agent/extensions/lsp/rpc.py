"""Starts a language server's process, and speaks JSON-RPC to it.

This module is imported on first use, since pygls is slow to load. It uses pygls's private `_server` and
`_async_tasks`, so pygls is pinned to an exact version.
"""

import asyncio
import contextlib
import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lsprotocol.converters import get_converter
from pygls.client import JsonRPCClient
from pygls.exceptions import JsonRpcException
from pygls.protocol import JsonRPCProtocol

from gr.agent.extensions.lsp.specs import LspServerSpec
from gr.agent.threads import in_thread
from protocol.durations import format_duration
from protocol.errors import GraithError
from protocol.process_trees import end_trees

REQUEST_TIMEOUT = 30.0
SHUTDOWN_TIMEOUT = 0.5
STDERR_TAIL_BYTES = 400

_MARKER = "GRAITH_LANGUAGE_SERVER"
_RETRY_CODES = -32801, -32802  # The server's files changed during the request, or it is not ready.

logging.getLogger("pygls").setLevel(logging.CRITICAL)  # pygls would log across the prompt.


class _LenientProtocol(JsonRPCProtocol):
    def structure_message(self, data: dict[str, Any]) -> Any:
        """Accept a message that has no params. JSON-RPC allows that, but pygls refuses it."""
        is_call = "jsonrpc" in data and "method" in data
        return super().structure_message({"params": None} | data if is_call else data)


class LspClient(JsonRPCClient):
    """The JSON-RPC connection to one language server process."""

    def __init__(self, name: str, handlers: dict[str, Callable[[Any], Any]]) -> None:
        super().__init__(_LenientProtocol, get_converter)
        self._name = name
        self._mark = os.urandom(8).hex()
        self._stderr_tail = b""
        self.protocol.fm.features.update(handlers)

    @property
    def exit_reason(self) -> str:
        """The server's exit code and the end of its stderr, in words. It is empty while the server runs."""
        if not self._server or self._server.returncode is None:
            return ""
        stderr = " ".join(self._stderr_tail.decode(errors="replace").split())
        return f"it ended with code {self._server.returncode}" + (f" ({stderr})" if stderr else "")

    async def open(self, spec: LspServerSpec, folder: Path) -> None:
        env = os.environ | spec.env | {_MARKER: self._mark}
        await self.start_io(*spec.command, cwd=folder, env=env, start_new_session=True)
        self._async_tasks.append(asyncio.create_task(self._drain_stderr()))

    def notify(self, method: str, params: Any) -> None:
        if not self.exit_reason:
            self.protocol.notify(method, params)

    async def request(self, method: str, params: Any, timeout: float = REQUEST_TIMEOUT) -> Any:
        """Send a request and return its result. Try again while the server says that it is not ready."""
        try:
            async with asyncio.timeout(timeout):
                while not self.exit_reason:
                    try:
                        return await self._send_request(method, params)
                    except JsonRpcException as error:
                        if error.code not in _RETRY_CODES:
                            raise
                    await asyncio.sleep(0.2)
            cause = self.exit_reason
        except TimeoutError:
            cause = f"it gave no answer in {format_duration(timeout)}"
        except (JsonRpcException, RuntimeError) as error:  # pygls raises RuntimeError if the server exits.
            cause = self.exit_reason or str(error)[:600]
        raise GraithError("language_server", f"{self._name}: {cause}")

    async def close(self) -> None:
        """Ask the server to exit, and then end its process tree.

        pygls's own `stop` would wait for ever for a server that does not exit.
        """
        if not (process := self._server):
            return
        try:
            with contextlib.suppress(GraithError, TimeoutError):
                await self.request("shutdown", None, SHUTDOWN_TIMEOUT)
                self.notify("exit", None)
                await asyncio.wait_for(process.wait(), SHUTDOWN_TIMEOUT)
        finally:
            sessions = {process.pid} if process.returncode is None else set()
            await in_thread(lambda: end_trees(_MARKER, {self._mark}, sessions))
        # asyncio prints a traceback for a failed write to the server, unless its error is collected here.
        assert process.stdin
        process.stdin.close()
        with contextlib.suppress(OSError):
            await asyncio.wait_for(asyncio.shield(process.stdin.wait_closed()), SHUTDOWN_TIMEOUT)
        await asyncio.wait(self._async_tasks, timeout=SHUTDOWN_TIMEOUT)
        for task in self._async_tasks:
            task.cancel()
        await asyncio.gather(*self._async_tasks, return_exceptions=True)

    async def _send_request(self, method: str, params: Any) -> Any:
        id = os.urandom(8).hex()
        try:
            return await asyncio.wrap_future(self.protocol.send_request(method, params, msg_id=id))
        except asyncio.CancelledError:
            self.notify("$/cancelRequest", {"id": id})
            raise

    async def _drain_stderr(self) -> None:
        """Read the server's stderr and keep its end. A full pipe would stall the server."""
        assert self._server and self._server.stderr
        while data := await self._server.stderr.read(1 << 16):
            self._stderr_tail = (self._stderr_tail + data)[-STDERR_TAIL_BYTES:]
