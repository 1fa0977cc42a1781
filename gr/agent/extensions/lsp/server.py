"""A language server over the whole run: not started, running, or failed."""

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
        """One that has ended is started again, but not one that failed to start."""
        if not self._starting or (self._starting.done() and not self._failure and not self.running):
            self._starting = asyncio.create_task(self._start())
        await asyncio.wait([self._starting])  # Esc leaves it starting, for the next call.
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
            await self._end_session()  # Only after this have its last words been read for certain.
            self._failure = (
                session.client.exit_reason if had_ended else str(cause).removeprefix(f"{self.name}: ")
            )

    async def _end_session(self) -> None:
        if self._session:
            await self._session.client.close()
            self._session = None
