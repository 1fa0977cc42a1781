"""Resolves `provider/model` to a URL and an API key. Nothing here reads the repository."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from gr.agent.data_dir import LayeredJsonFile, VersionedContent
from protocol.config.load import did_you_mean
from protocol.config.providers import ALIASES, PROVIDERS, Provider
from protocol.config.schema import BuiltinConfig, ModelSettings, ProviderSettings
from protocol.errors import GraithError

_MODEL_PREFIXES = {
    "anthropic": "claude",
    "openai": r"gpt|o\d",
    "gemini": "gemini",
    "deepseek": "deepseek",
    "qwen": "qwen",
    "zai": "glm",
    "kimi": "kimi",
    "minimax": "minimax",
    "xai": "grok",
    "mistral": "mistral|codestral|devstral",
}
_SET_UP = "run /provider in `gr agent`"


class Accounts(VersionedContent):
    """The default model, API keys and URLs that the person has saved with `/provider`."""

    model: str = ""
    keys: dict[str, str] = {}
    urls: dict[str, str] = {}


ACCOUNTS = LayeredJsonFile("providers.json", Accounts)


def saved_accounts() -> Accounts:
    merged = Accounts()
    for each in ACCOUNTS.layers():
        merged.model = each.model or merged.model
        merged.keys |= each.keys
        merged.urls |= each.urls
    return merged


@dataclass
class ModelChoice:
    """A model, with the provider, limits and API key that it is used with."""

    provider_name: str
    name: str
    provider: Provider  # This has the URL and the API that are in force.
    limits: ModelSettings
    key: str = field(repr=False)

    def __str__(self) -> str:
        return f"{self.provider_name}/{self.name}"


def provider_names(settings: BuiltinConfig) -> list[str]:
    return list(dict.fromkeys([*PROVIDERS, *settings.providers]))


def default_model(settings: BuiltinConfig) -> str:
    """Return the model to use when none is named, or "" if no provider is set up.

    This is the config's model, or else the one saved with `/provider`, or else the name of the first provider
    that has a default model and an API key in the environment. A general token such as GITHUB_TOKEN does not
    count.
    """
    accounts = saved_accounts()
    keyed = (name for name, each in PROVIDERS.items() if each.model and not each.ambient and _key(each))
    return settings.model or accounts.model or next(keyed, "")


def choose_model(spec: str, settings: BuiltinConfig) -> ModelChoice:
    """Resolve a name such as `openai/gpt-5`, `openai` or `gpt-5`. Raise if its URL or key is missing."""
    if not spec:
        hint = f"set a key such as ANTHROPIC_API_KEY, name a local model with -m, or {_SET_UP}"
        raise GraithError("no_model", "no model is set up", hint)
    provider_name, name = _split(spec, settings)
    choice = resolve_provider(provider_name, settings, saved_accounts())
    choice.name = name or choice.provider.model
    if not choice.name:
        raise GraithError("no_model", f"{provider_name} has no default model", f"use {provider_name}/NAME")
    choice.limits = settings.models.get(str(choice)) or settings.models.get(choice.name) or choice.limits
    if needs_url(choice):
        source = choice.provider.url_variables or f"builtin.providers.{provider_name}.base_url"
        raise GraithError("no_model", f"{provider_name} has no address", f"set {source}, or {_SET_UP}")
    if needs_key(choice):
        variable = choice.provider.key_variables.split()[0]
        raise GraithError("no_key", f"{provider_name} has no API key", f"set {variable}, or {_SET_UP}")
    if not (choice.key.isascii() and choice.key.isprintable()):
        raise GraithError("no_key", f"the API key of {provider_name} has invalid characters", "copy it again")
    return choice


def resolve_provider(name: str, settings: BuiltinConfig, accounts: Accounts) -> ModelChoice:
    """Resolve a provider's URL and key, with no model chosen yet.

    The config outranks environment variables, and those outrank what `/provider` has saved.
    """
    name = name if name in settings.providers else ALIASES.get(name, name)
    if name not in (known := provider_names(settings)):
        hint = did_you_mean(name, known) or "/provider lists them"
        raise GraithError("no_model", f"there is no provider {name[:80]!r}", hint)
    family = "openai" if name in ("openai-chat", "openai-responses") else name
    preset = PROVIDERS.get(ALIASES.get(name, name), Provider(""))
    own = settings.providers.get(name) or settings.providers.get(family) or ProviderSettings()
    url = own.base_url or _first_set(preset.url_variables) or accounts.urls.get(family, "")
    # Servers that stand in for OpenAI all have its Chat API, and few its Responses API.
    is_other_server = name == "openai" and url and url.rstrip("/") != preset.base_url
    provider = preset._replace(
        base_url=normalize_url(url, preset) if url else preset.base_url,
        key_variables=own.api_key_env or preset.key_variables,
        api=own.api or ("chat" if is_other_server else preset.api),
    )
    return ModelChoice(name, "", provider, ModelSettings(), _key(provider) or accounts.keys.get(family, ""))


def needs_url(choice: ModelChoice) -> bool:
    return not choice.provider.base_url and choice.provider.api != "bedrock"


def needs_key(choice: ModelChoice) -> bool:
    """Whether the provider needs an API key, and has none.

    A provider at a custom URL, other than Azure, is assumed to need none. Bedrock can use other AWS logins.
    """
    provider, preset = choice.provider, PROVIDERS.get(choice.provider_name)
    official = preset and provider.base_url == preset.base_url and provider.api != "bedrock"
    return bool(provider.key_variables and not choice.key and (official or provider.api == "azure"))


def normalize_url(url: str, provider: Provider) -> str:
    """Check and complete a provider's URL. A local server may be a bare host, like OLLAMA_HOST=0.0.0.0."""
    bare = provider.local and "://" not in url
    try:
        parts = urlsplit(f"http://{url}" if bare else url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError
        if parts.port is None and bare:
            parts = parts._replace(netloc=f"{parts.netloc}:{urlsplit(provider.base_url).port}")
    except ValueError:
        raise GraithError("config", f"{url[:200]!r} is not an http:// or https:// address") from None
    return parts._replace(path=parts.path.rstrip("/") or ("/v1" if provider.local else "")).geturl()


def _split(spec: str, settings: BuiltinConfig) -> tuple[str, str]:
    """Split a model's name into provider and model. A bare model's provider is guessed from its name."""
    provider, slash, name = spec.partition("/")
    if slash or provider in (*provider_names(settings), *ALIASES):
        return provider, name
    for vendor, pattern in _MODEL_PREFIXES.items():
        if re.match(pattern, spec, re.IGNORECASE):
            return vendor, spec
    hint = did_you_mean(spec, provider_names(settings), 0.8) or "write it as provider/model"
    raise GraithError("no_model", f"{spec[:80]!r} names no provider", hint)


def _key(provider: Provider) -> str:
    return _first_set(provider.key_variables)


def _first_set(variables: str) -> str:
    return next(filter(None, (os.environ.get(name, "").strip() for name in variables.split())), "")
