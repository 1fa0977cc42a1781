"""Translates between a conversation's messages and pydantic-ai's."""

import contextlib
from collections.abc import Iterator
from itertools import groupby

import pydantic_core
from pydantic_ai import messages as theirs

from gr.agent.history.entries import ConversationMessage, Image, ModelReply, Prompt, ToolCall, ToolResult
from protocol.errors import GraithError

MAX_SOURCES = 20


def to_sdk_messages(messages: list[ConversationMessage], images: bool) -> Iterator[theirs.ModelMessage]:
    for are_replies, run in groupby(messages, lambda message: isinstance(message, ModelReply)):
        if are_replies:
            yield from (_response(each) for each in run if isinstance(each, ModelReply))
        else:
            yield theirs.ModelRequest(
                [_part(each, images) for each in run if not isinstance(each, ModelReply)]
            )


def from_sdk_response(response: theirs.ModelResponse) -> ModelReply:
    calls = [ToolCall(call.tool_call_id, call.tool_name, _arguments(call)) for call in response.tool_calls]
    # This gives what ModelMessagesTypeAdapter would, without the tenth of a second that building it takes.
    try:
        native = pydantic_core.from_json(
            pydantic_core.to_json(response, exclude_none=True, bytes_mode="base64")
        )
    except ValueError:  # The response holds half of a surrogate pair.
        native = None
    return ModelReply(response.text or "", calls, response.usage.total_tokens, native)


def sources(response: theirs.ModelResponse) -> str:
    """Return a text that lists the pages that a model's web search cited, and then the others it found.

    Raise if the model answered without searching.
    """
    found: dict[str, str] = {}
    for part in response.parts:
        for citation in part.citations or [] if isinstance(part, theirs.TextPart) else []:
            pages = (each for each in citation.sources if isinstance(each, theirs.WebCitationSource))
            found |= {page.url: page.title or "" for page in pages}
    searches = [part.content for part in response.parts if isinstance(part, theirs.NativeToolReturnPart)]
    for page in (page for results in searches if isinstance(results, list) for page in results):
        if isinstance(page, dict) and (url := page.get("url") or page.get("uri")):
            found.setdefault(url, page.get("title") or "")
    if not (found or searches):  # The model's own words would otherwise pass for search results.
        raise GraithError("no_search", "the model answered with no search")
    rows = [f"- {title} {url}" for url, title in found.items()][:MAX_SOURCES]
    return "\n".join(["Sources:", *rows]) if rows else "No source was found."


def _arguments(call: theirs.ToolCallPart) -> str:
    return call.args if isinstance(call.args, str) else call.args_as_json_str()


def _response(reply: ModelReply) -> theirs.ModelMessage:
    if reply.native:
        # pydantic-ai does not promise a stable format.
        with contextlib.suppress(pydantic_core.ValidationError):
            return theirs.ModelMessagesTypeAdapter.validate_python([reply.native])[0]
    calls = [theirs.ToolCallPart(call.tool, call.arguments, call.id) for call in reply.calls]
    return theirs.ModelResponse([theirs.TextPart(reply.text), *calls] if reply.text else calls)


def _part(message: Prompt | ToolResult, images: bool) -> theirs.ModelRequestPart:
    text = (
        "\n\n".join(filter(None, [message.text, message.attached]))
        if isinstance(message, Prompt)
        else message.text
    )
    content = [text, *(_image(image, images) for image in message.images)] if message.images else text
    if isinstance(message, Prompt):
        return theirs.UserPromptPart(content)
    return theirs.ToolReturnPart(
        message.tool, content, message.call, outcome="failed" if message.failed else "success"
    )


def _image(image: Image, shown: bool) -> theirs.BinaryContent | str:
    if not shown:
        return "(An image, which this model cannot take.)"
    return theirs.BinaryContent(image.data, media_type=image.media_type)
