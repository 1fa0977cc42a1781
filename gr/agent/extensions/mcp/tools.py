"""Turns an MCP server's tools and resources into tools that the model can call."""

import json
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

import msgspec

from gr.agent.extensions.mcp.listing import McpListing, RemoteTool
from gr.agent.extensions.mcp.names import parameter_names, tool_names
from gr.agent.extensions.mcp.schemas import MAX_DESCRIPTION_CHARS, simplify_schema
from gr.agent.models.exchange import ToolSchema
from gr.agent.permissions.policy import Access
from gr.agent.tools.base import Tool, ToolContext, ToolOffer, ToolOutput

if TYPE_CHECKING:
    from gr.agent.extensions.mcp.connection import McpConnection

MAX_SUBJECT_LINE = 100

McpRequest = Callable[["McpConnection"], Awaitable[ToolOutput]]
SendRequest = Callable[[McpRequest], Awaitable[ToolOutput]]


class McpCall(Tool):
    """One call to an MCP server, which the policy judges by `name`."""

    effect = "call"

    name: str
    arguments: dict[str, Any]
    send: SendRequest
    request: McpRequest
    needs_approval: bool = True  # A server's own claim that a tool only reads is not trusted.

    @property
    def subject(self) -> str:
        each = [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in self.arguments.items()]
        return (", " if sum(map(len, each)) <= MAX_SUBJECT_LINE else "\n").join(each)

    def access(self, context: ToolContext) -> Access:
        return Access("call", name=self.name) if self.needs_approval else Access()

    async def run(self, context: ToolContext) -> ToolOutput:
        return await self.send(self.request)


class _ReadResourceArguments(msgspec.Struct):
    uri: str


# These are named like the server's own tools, so that a rule for the server covers them. The space keeps them
# distinct from a tool named `list_resources`.
_LIST, _READ = "list resources", "read resource"


def offers_of(server: str, listing: McpListing, send: SendRequest) -> list[ToolOffer]:
    tools = {tool.name: tool for tool in listing.tools}
    names = tool_names(server, [*tools, _LIST, _READ])
    offers = [_tool(names[tool.name], tool, send) for tool in tools.values()]
    if listing.has_resources and tools.keys().isdisjoint([_LIST, _READ]):
        offers += [_list_resources(names[_LIST], send), _read_resource(names[_READ], send)]
    return offers


def _tool(name: str, tool: RemoteTool, send: SendRequest) -> ToolOffer:
    schema = simplify_schema(tool.parameters)
    safe_names = parameter_names(schema["properties"])
    original_names = {new: old for old, new in safe_names.items()}
    schema["properties"] = {safe_names[key]: each for key, each in schema["properties"].items()}
    if "required" in schema:
        schema["required"] = [safe_names[key] for key in schema["required"]]

    def read(given: dict[str, Any]) -> Tool:
        if missing := [key for key in schema.get("required", []) if key not in given]:
            raise ValueError(f"{missing[0]} is missing")
        arguments = {original_names.get(key, key): value for key, value in given.items()}
        return McpCall(name, arguments, send, lambda connection: connection.call(tool.name, arguments))

    return ToolOffer(ToolSchema(name, tool.description.strip()[:MAX_DESCRIPTION_CHARS] or name, schema), read)


def _list_resources(name: str, send: SendRequest) -> ToolOffer:
    return ToolOffer(
        ToolSchema(name, "List this server's resources, and templates for their URIs.", simplify_schema({})),
        lambda _: McpCall(
            name, {}, send, lambda connection: connection.list_resources(), needs_approval=False
        ),
    )


def _read_resource(name: str, send: SendRequest) -> ToolOffer:
    def read(given: dict[str, Any]) -> Tool:
        uri = msgspec.convert(given, _ReadResourceArguments).uri
        return McpCall(name, {"uri": uri}, send, lambda connection: connection.read_resource(uri))

    schema = {"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]}
    return ToolOffer(ToolSchema(name, "Read one of this server's resources.", schema), read)
