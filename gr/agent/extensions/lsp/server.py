"""Starts one language server on demand, and starts it again if it exits."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from gr.agent.extensions.lsp.specs import LspServerSpec
from gr.agent.threads import in_thread
from protocol.errors import GraithError, from_os_error

if TYPE_CHECKING:
    from gr.agent.extensions.lsp.session import LspSession


def _import_session_class() -> "type[LspSession]":
    """Import `LspSession` on first use, since it needs pygls, which is slow to load."""
    from gr.agent.extensions.lsp.session import LspSession

    return LspSession


class ManagedLanguageServer:
    """A language server that the agent knows of, whether it is running or not."""

    def __init__(self, name: str, spec: LspServerSpec, folder: Path) -> None:
        self.name = name
        self.spec = spec
        self.approved = spec.is_configured
        self._folder = folder
        self._session: LspSession | None = None
        self._starting: asyncio.Task[None] | None = None
        self._failure = ""

    @property
    def running(self) -> "LspSession | None":
        started = self._starting and self._starting.done() and not self._failure
        return self._session if started and self._session and not self._session.client.exit_reason else None

    @property
    def state(self) -> str:
        """The server's state in words, as `/lsp` shows it."""
        if not self._starting:
            return "not started" if self.approved else "not started; asks first"
        if not self._starting.done():
            return "starting"
        if self._failure:
            return f"failed: {self._failure}"
        return "running" if self.running else "ended; the next call starts it again"

    @property
    def _failure_reason(self) -> str:
        return self._failure or (self._session.client.exit_reason if self._session else "it was stopped")

    async def session(self) -> "LspSession":
        """Return the `LspSession` that talks to this language server, and start the server if need be.

        A server that has exited is started again. One that failed to start raises an error until `/lsp
        restart`.
        """
        if not self._starting or (self._starting.done() and not self._failure and not self.running):
            self._starting = asyncio.create_task(self._start())
        await asyncio.wait([self._starting])  # After Esc the server goes on starting, for the next call.
        if not (session := self.running):
            cause = f"the language server {self.name} did not start: {self._failure_reason}"
            raise GraithError("language_server", cause, f"`/lsp restart {self.name}` tries again")
        return session

    async def stop(self) -> None:
        if self._starting:
            self._starting.cancel()
            await asyncio.wait([self._starting])
        self._starting, self._failure = None, ""
        await self._end_session()

    async def _start(self) -> None:
        await self._end_session()
        session_class = await in_thread(_import_session_class)
        self._session = session = session_class(self.name, self.spec, self._folder)
        try:
            await session.initialize()
        except (GraithError, OSError, ValueError) as error:
            cause = from_os_error(error) if isinstance(error, OSError) else error
            had_ended = session.client.exit_reason
            await self._end_session()  # Only after this is the end of its stderr sure to have been read.
            self._failure = (
                session.client.exit_reason if had_ended else str(cause).removeprefix(f"{self.name}: ")
            )

    async def _end_session(self) -> None:
        if self._session:
            await self._session.client.close()
            self._session = None
