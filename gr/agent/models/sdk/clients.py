"""Creates a provider's client. A vendor's SDK is imported only if it is the one in use."""

import os
from typing import Any

from pydantic_ai.exceptions import UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import infer_provider_class

from gr.agent.models.choice import ModelChoice
from protocol.errors import GraithError

# Given no key, an SDK would look up its own vendor's key, and send that to whichever server this is.
NO_KEY = "none"
AZURE_VERSION = "2024-10-21"


def model_for(choice: ModelChoice) -> Model:
    make = {"anthropic": _anthropic, "gemini": _gemini, "bedrock": _bedrock}.get(choice.provider.api, _openai)
    try:
        return make(choice)
    except UserError as error:
        raise GraithError("config", f"{choice}: {error}") from None


def _anthropic(choice: ModelChoice) -> Model:
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    provider = AnthropicProvider(api_key=choice.key or NO_KEY, base_url=choice.provider.base_url)
    return AnthropicModel(choice.name, provider=provider)


def _gemini(choice: ModelChoice) -> Model:
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    provider = GoogleProvider(api_key=choice.key or NO_KEY, base_url=choice.provider.base_url)
    return GoogleModel(choice.name, provider=provider)


def _bedrock(choice: ModelChoice) -> Model:
    try:
        from pydantic_ai.models.bedrock import BedrockConverseModel
        from pydantic_ai.providers.bedrock import BedrockProvider
    except ImportError:
        raise GraithError("no_model", "Bedrock needs boto3", "install graith[bedrock]") from None

    # boto3's retries would be invisible, and would multiply ours.
    os.environ.setdefault("AWS_MAX_ATTEMPTS", "1")
    region = os.environ.get("AWS_REGION")
    access: dict[str, Any] = {"api_key": choice.key or None, "base_url": choice.provider.base_url or None}
    return BedrockConverseModel(choice.name, provider=BedrockProvider(region_name=region, **access))


def _openai(choice: ModelChoice) -> Model:
    from openai import AsyncOpenAI
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.azure import AzureProvider
    from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

    api, dialect, url = choice.provider.api, choice.provider.dialect, choice.provider.base_url
    if api == "azure":
        version = None if url.endswith("/v1") else os.environ.get("OPENAI_API_VERSION", AZURE_VERSION)
        azure = AzureProvider(azure_endpoint=url, api_key=choice.key, api_version=version)
        return OpenAIChatModel(choice.name, provider=azure)
    client = AsyncOpenAI(base_url=url, api_key=choice.key or NO_KEY)
    kind: Any = infer_provider_class(dialect) if dialect else None
    provider = (
        kind(openai_client=client) if kind else OpenAICompatibleProvider("custom", openai_client=client)
    )
    if api == "responses":
        return OpenAIResponsesModel(choice.name, provider=provider)
    if dialect in ("", "openai"):
        return OpenAIChatModel(choice.name, provider=provider)
    return infer_model(f"{dialect}:{choice.name}", lambda name: provider)


async def list_provider_models(choice: ModelChoice, model: Any) -> list[str]:
    if choice.provider.api == "bedrock":
        return []
    if choice.provider.api == "gemini":
        return [each.name.removeprefix("models/") async for each in await model.client.aio.models.list()]
    return [each.id async for each in model.client.with_options(max_retries=0).models.list()]
