"""Plugs language servers into the turn loop."""

import asyncio
import functools

from gr.agent.extensions.lsp.rename import LspRename
from gr.agent.extensions.lsp.server_pool import ServerPool
from gr.agent.extensions.lsp.tools import Lsp, StartLanguageServer
from gr.agent.history.entries import Call
from gr.agent.runtime import Run
from gr.agent.tools.base import Bench, Offer, Output
from gr.agent.tools.catalog import offer
from gr.agent.tools.extension import Extension, Review


class LanguageServers(Extension):
    tools = Lsp, LspRename, StartLanguageServer

    def __init__(self, run: Run) -> None:
        self._run = run

    @functools.cached_property
    def roster(self) -> ServerPool:
        return ServerPool(self._run)

    def offers(self) -> list[Offer]:
        return [offer(Lsp), offer(LspRename)] if self.roster.servers else []

    async def before_call(self, bench: Bench, review: Review) -> Review:
        if review.access.kind == "edit" and self.roster.any_running:
            await self.roster.record_errors(bench, review.access.paths)
        return review

    async def after_call(self, bench: Bench, call: Call, output: Output) -> None:
        if self.roster.any_running and (rows := await self.roster.new_errors(bench, output.written)):
            output.text += "\n\nThe language server now reports:\n" + "\n".join(rows)

    async def close(self) -> None:
        await asyncio.gather(*(each.stop() for each in self.roster.servers.values()))
