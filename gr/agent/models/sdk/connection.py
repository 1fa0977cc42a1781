"""Streams a model's responses through pydantic-ai."""

import asyncio
import contextlib
import copy
import dataclasses

from pydantic_ai import messages as theirs
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.native_tools import WebSearchTool
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from gr.agent.models.choice import ModelChoice
from gr.agent.models.exchange import ModelAnswer, ModelRequest, StreamListener, TokenUsage, TransientError
from gr.agent.models.sdk.clients import list_provider_models, model_for
from gr.agent.models.sdk.failures import classify_error
from gr.agent.models.sdk.messages import from_sdk_response, sources, to_sdk_messages
from protocol.durations import format_duration
from protocol.errors import GraithError

LIST_MODELS_TIMEOUT = 10


class ProviderConnection:
    def __init__(self, choice: ModelChoice) -> None:
        self._choice = choice
        self._model = model_for(choice)
        self.context_window = self._model.context_window
        self._knows_thinking = bool(self._model.profile.get("supports_thinking"))
        # On a plain Chat server, only the user knows whether an unlisted model takes an effort, so it is
        # sent.
        self.takes_effort = self._knows_thinking or (
            choice.provider.api == "chat" and not choice.provider.dialect
        )

    async def answer(
        self, request: ModelRequest, listener: StreamListener, stall_timeout: float | None
    ) -> ModelAnswer:
        """Stream one response. `stall_timeout` limits the wait for each piece, and not for the whole."""
        try:
            response = await self._stream(request, listener, stall_timeout)
            reply = from_sdk_response(response)
        except TimeoutError:
            raise TransientError(
                f"the model sent nothing for {format_duration(stall_timeout or 0)}"
            ) from None
        except Exception as error:  # A malformed stream can make an SDK raise any kind of exception.
            raise classify_error(error, self._choice) from None
        if response.finish_reason == "content_filter":
            raise GraithError("model_refused", "the provider's content filter stopped the response")
        if not _is_complete(response):
            raise TransientError("the response was cut short")
        if request.web_search:
            reply.text = f"{reply.text}\n\n{sources(response)}".strip()
        return ModelAnswer(reply, at_limit=response.finish_reason == "length")

    async def list_models(self) -> list[str]:
        """Return the names of the models that the provider lists."""
        try:
            return sorted(
                await asyncio.wait_for(list_provider_models(self._choice, self._model), LIST_MODELS_TIMEOUT)
            )
        except Exception as error:
            cause = f"{self._choice.provider_name} gave no list of models ({str(error)[:200] or 'no answer'})"
            raise GraithError("model_unavailable", cause) from None

    async def _stream(
        self, request: ModelRequest, listener: StreamListener, stall_timeout: float | None
    ) -> theirs.ModelResponse:
        messages = list(to_sdk_messages(request.messages, self._choice.limits.images))
        tools = [
            ToolDefinition(name=name, description=description, parameters_json_schema=schema, strict=False)
            for name, description, schema in request.tools
        ]
        parameters = ModelRequestParameters(
            function_tools=tools,
            native_tools=[WebSearchTool()] if request.web_search else [],
            instruction_parts=[theirs.InstructionPart(request.system)],
        )
        async with (
            asyncio.timeout(stall_timeout) as silence,
            model_request_stream(
                self._model,
                messages,
                model_settings=self._settings(request),
                model_request_parameters=parameters,
            ) as stream,
        ):
            try:
                async for event in stream:
                    silence.reschedule(stall_timeout and asyncio.get_running_loop().time() + stall_timeout)
                    _notify(event, listener)
            finally:
                listener.used(_usage(stream.get(), request))
        return stream.get()

    def _settings(self, request: ModelRequest) -> ModelSettings:
        settings = ModelSettings(max_retries=0, cache=request.cache)
        if request.effort and self._knows_thinking:
            settings["thinking"] = False if request.effort == "none" else request.effort
        elif request.effort and self.takes_effort:
            settings["extra_body"] = {"reasoning_effort": request.effort}
        if self._choice.limits.max_output_tokens:
            settings["max_tokens"] = self._choice.limits.max_output_tokens
        return settings


def _is_complete(response: theirs.ModelResponse) -> bool:
    """Whether the model's response was streamed to its end.

    pydantic-ai makes up a finish reason if a Chat Completions server gives none. The response then counts as
    complete only if it has its count of output tokens, which a server sends last.
    """
    stated = (response.provider_details or {}).get("finish_reason")
    return response.finish_reason != "error" and bool(
        stated or (response.finish_reason and response.usage.output_tokens)
    )


def _notify(event: theirs.ModelResponseStreamEvent, listener: StreamListener) -> None:
    match event:
        case theirs.PartStartEvent(part=theirs.TextPart(content=text)) if text:
            listener.text(text)
        case theirs.PartDeltaEvent(delta=theirs.TextPartDelta(content_delta=text)) if text:
            listener.text(text)
        case theirs.PartStartEvent(part=theirs.ThinkingPart(content=text)) if text:
            listener.thinking(text)
        case theirs.PartDeltaEvent(delta=theirs.ThinkingPartDelta(content_delta=str(text))) if text:
            listener.thinking(text)


def _usage(response: theirs.ModelResponse, request: ModelRequest) -> TokenUsage:
    """Return the tokens and the cost of a model's response.

    A response that was cut short is still billed, so any counts that it lacks are estimated.
    """
    used, dollars = copy.copy(response.usage), None
    if not (used.total_tokens and _is_complete(response)):
        written = [response.text, response.thinking, *(str(call.args) for call in response.tool_calls)]
        used.input_tokens, used.unmeasured_requests = used.input_tokens or request.tokens, 0
        used.output_tokens = max(used.output_tokens, sum(len(text or "") for text in written) // 4)
        response = dataclasses.replace(response, usage=used)
    with contextlib.suppress(LookupError, ValueError):
        dollars = float(response.cost().total_price)
    cached = used.cache_read_tokens, used.cache_write_tokens
    return TokenUsage(used.input_tokens, used.output_tokens, *cached, used.output_reasoning_tokens, dollars)
