"""Converts an MCP server's results into text and images for the model."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mcp_types as types

from gr.agent.context.contents import as_image, as_text
from gr.agent.history.entries import Image
from gr.agent.tools.base import ToolOutput
from protocol.errors import GraithError

MAX_IMAGES = 4

Content = types.ContentBlock | types.TextResourceContents | types.BlobResourceContents


def from_call(result: types.CallToolResult) -> ToolOutput:
    texts, structured = (
        [each.text for each in result.content if each.type == "text"],
        result.structured_content,
    )
    adds_information = structured is not None and not _duplicates_text(structured, texts)
    added = [types.TextContent(text=json.dumps(structured, ensure_ascii=False))] if adds_information else []
    return from_contents([*result.content, *added], result.is_error)


def from_contents(contents: Sequence[Content], failed: bool = False) -> ToolOutput:
    lines, images = list[str](), list[Image]()
    for part in map(_convert, contents):
        if isinstance(part, str):
            lines.append(part)
        elif len(images) < MAX_IMAGES:
            images.append(part)
            lines.append(f"(Image {len(images)}, {part.media_type}.)")
        else:
            lines.append(f"(An image is left out: the limit is {MAX_IMAGES}.)")
    return ToolOutput("\n".join(lines).strip("\n") or "(No output.)", failed, images=images)


def describe_resource(resource: types.Resource | types.ResourceTemplate) -> str:
    uri = resource.uri if isinstance(resource, types.Resource) else resource.uri_template
    about = " ".join((resource.description or "").split())[:200]
    return "  ".join(filter(None, [uri, resource.name, resource.mime_type, about]))


def _convert(content: Content) -> str | Image:
    match content:
        case types.TextContent() | types.TextResourceContents():
            return content.text
        case types.ResourceLink():
            return f"Resource: {describe_resource(content)}"
        case types.EmbeddedResource():
            return _convert(content.resource)
        case types.BlobResourceContents():
            return _decode(content.blob, content.mime_type)
        case _:
            return _decode(content.data, content.mime_type)


def _decode(encoded: str, kind: str | None) -> str | Image:
    """Decode an MCP result's base64 content as an image or as text, or return a line on why it is left out.

    An image is recognised by its bytes and not by its MIME type, since one invalid image in a conversation
    makes a provider refuse every later request.
    """
    try:
        data = base64.b64decode(encoded)
        if image := as_image(Path("it"), data):
            return image
        return (
            as_text("it", data)
            if (kind or "").startswith("text/")
            else _left_out(kind, "it is no text or image")
        )
    except (GraithError, ValueError) as error:
        return _left_out(kind, str(error))


def _left_out(kind: str | None, reason: str) -> str:
    return f"(Content of type {kind or 'unknown'} is left out: {reason}.)"


def _duplicates_text(structured: Any, texts: list[str]) -> bool:
    """Whether a result's structured content only repeats its text, as it does for most servers.

    Some servers wrap a single value, as in `{"result": 5}`.
    """
    parsed = [*map(_parse_json, texts)]
    inner = [*structured.values()] if isinstance(structured, dict) and len(structured) == 1 else []
    return bool(texts) and any(each in [texts, parsed, *texts, *parsed] for each in [structured, *inner])


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
