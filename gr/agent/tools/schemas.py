"""Describes a tool class to the model as a JSON schema, and parses the model's calls."""

import functools
import json
from typing import Any

import msgspec

from gr.agent.history.entries import ToolCall
from gr.agent.models.exchange import ToolSchema
from gr.agent.tools.base import Tool, ToolOffer
from protocol.config.load import did_you_mean
from protocol.errors import GraithError

# These keywords are left out of schemas, where they cost tokens and some providers refuse them. The limits
# are still checked when a call is parsed.
_OMITTED_KEYWORDS = {
    "title",
    "additionalProperties",
    "minLength",
    "maxLength",
    "minItems",
    "exclusiveMinimum",
    "minimum",
    "maximum",
}


@functools.cache
def offer(tool: type[Tool]) -> ToolOffer:
    """Return the schema of a tool class, with the parser of its arguments."""

    def read(arguments: dict[str, Any]) -> Tool:
        renamed = {tool.synonyms.get(name, name): value for name, value in arguments.items()}
        given = {name: value for name, value in renamed.items() if name is not None and value is not None}
        return msgspec.convert(given, tool, strict=False)

    return ToolOffer(_schema_of(tool), read, tool.deferred)


def _schema_of(tool: type[Tool]) -> ToolSchema:
    """Return a compact JSON schema of the tool, with every reference written out in place."""
    schema = msgspec.json.schema(tool)

    def plain(node: Any) -> Any:
        if isinstance(node, dict) and "$ref" in node:
            return plain(schema["$defs"][node["$ref"].rpartition("/")[2]])
        if not isinstance(node, dict):
            return node
        kept = {
            key: value
            for key, value in node.items()
            if key not in _OMITTED_KEYWORDS and (value or key != "default")
        }
        if "properties" in kept:
            kept["properties"] = {name: plain(each) for name, each in kept["properties"].items()}
        if "items" in kept:
            kept["items"] = plain(kept["items"])
        return kept | {"type": "string"} if "enum" in kept else kept

    parameters = plain(schema)
    return ToolSchema(tool.tool_name(), " ".join(parameters.pop("description").split()), parameters)


def parse_call(call: ToolCall, offers: list[ToolOffer]) -> Tool:
    """Parse a call into an instance of its tool. An error tells the model how to correct the call."""
    by_name = {each.schema.name: each for each in offers}
    if call.tool not in by_name:
        hint = did_you_mean(call.tool, by_name) or f"use one of {', '.join(by_name)}"
        raise GraithError("malformed", f"there is no tool {call.tool[:80]!r}", hint)
    try:
        return by_name[call.tool].parse(msgspec.json.decode(call.arguments or "{}", type=dict[str, Any]))
    except (ValueError, RecursionError) as error:
        hint = f"its parameters are {json.dumps(by_name[call.tool].schema.parameters)}"
        raise GraithError("malformed", f"the arguments of {call.tool} are invalid ({error})", hint) from None
