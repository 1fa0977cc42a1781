"""Describes the tools and resources that an MCP server provides, in types that do not need the SDK."""

from typing import NamedTuple

from gr.agent.extensions.mcp.schemas import JsonSchema


class RemoteTool(NamedTuple):
    name: str
    description: str
    parameters: JsonSchema


class McpListing(NamedTuple):
    tools: list[RemoteTool]
    has_resources: bool = False
    instructions: str = ""
