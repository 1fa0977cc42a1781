"""Offers the language server tools, and tells the model of the errors that its edits introduce."""

import asyncio

from gr.agent.extensions.lsp.rename import LspRename
from gr.agent.extensions.lsp.server_pool import ServerPool
from gr.agent.extensions.lsp.tools import Lsp, StartLanguageServer
from gr.agent.history.entries import ToolCall
from gr.agent.tools.base import ToolContext, ToolOffer, ToolOutput
from gr.agent.tools.extension import CallReview
from gr.agent.tools.schemas import offer


class LanguageServers(ServerPool):
    tools = Lsp, LspRename, StartLanguageServer

    follows_subagents = True

    def offers(self) -> list[ToolOffer]:
        return [offer(Lsp), offer(LspRename)] if self.servers else []

    async def before_call(self, context: ToolContext, review: CallReview) -> CallReview:
        if review.access.kind == "edit" and self.any_running:
            await self.record_errors(context, review.access.paths)
        return review

    async def after_call(self, context: ToolContext, call: ToolCall, output: ToolOutput) -> None:
        if self.any_running and (rows := await self.new_errors(context, output.written)):
            output.text += "\n\nThe language server now reports:\n" + "\n".join(rows)

    async def close(self) -> None:
        await asyncio.gather(*(each.stop() for each in self.servers.values()))
