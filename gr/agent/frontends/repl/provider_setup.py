"""The dialogs of /provider and /model, which ask for a provider's address, key and model."""

import copy

from gr.agent.frontends.repl.ansi import YELLOW
from gr.agent.frontends.repl.dialogs import TerminalDialogs
from gr.agent.frontends.repl.screen import InputDialog
from gr.agent.models.choice import (
    ACCOUNTS,
    Accounts,
    ModelChoice,
    needs_url,
    normalize_url,
    provider_names,
    resolve_provider,
)
from gr.agent.models.model import ModelClient
from protocol.config.schema import BuiltinConfig
from protocol.errors import GraithError
from protocol.paths import tilde

_PICK_HINT = "Type to filter · Tab picks · Enter accepts · Esc cancels"


async def ask_for_account(dialogs: TerminalDialogs, settings: BuiltinConfig, name: str) -> str:
    """Ask for a provider's address, key and model, save them as the default, and return that model.

    If the person cancels, nothing is saved and "" is returned.
    """
    accounts = ACCOUNTS.read()
    while not (choice := _find_provider(dialogs, settings, name, accounts)):
        rows = [
            ("bold", "Which provider?"),
            ("dim", "For a local model: ollama, lmstudio or llamacpp. For any other: custom."),
        ]
        if not (
            name := await dialogs.enter(InputDialog(rows, _PICK_HINT, completions=provider_names(settings)))
            or ""
        ):
            return ""
    name = choice.provider_name.removesuffix("-chat").removesuffix("-responses")
    if needs_url(choice) or choice.provider.local or name in accounts.urls:
        url = await _ask_text(dialogs, f"The address of {name}?", choice.provider.base_url)
        if not url:
            return ""
        accounts.urls[name] = normalize_url(url, choice.provider)
    if not choice.provider.local:
        keep = "Enter alone keeps the one that is set" if choice.key else "Enter alone if it needs none"
        rows = [
            ("bold", f"The API key for {name}?"),
            ("dim", f"It is kept in {tilde(ACCOUNTS.path)}, for you alone."),
        ]
        if (key := await dialogs.enter(InputDialog(rows, f"{keep} · Esc cancels", secret=True))) is None:
            return ""
        accounts.keys |= {name: key} if key else {}
    choice = resolve_provider(choice.provider_name, settings, accounts)
    if accounts.keys.get(name, choice.key) != choice.key:
        dialogs.view.say(
            f"warning: {choice.provider.key_variables} is set, and outranks the saved key", YELLOW
        )
    if not (model := await pick_model(dialogs, settings, choice)):
        return ""
    with ACCOUNTS.changing() as saved:
        saved.keys |= {name: accounts.keys[name]} if name in accounts.keys else {}
        saved.urls |= {name: accounts.urls[name]} if name in accounts.urls else {}
        saved.model = f"{choice.provider_name}/{model}"
    return saved.model


def _find_provider(
    dialogs: TerminalDialogs, settings: BuiltinConfig, name: str, accounts: Accounts
) -> ModelChoice | None:
    try:
        return resolve_provider(name, settings, accounts) if name else None
    except GraithError as error:
        dialogs.view.say(str(error), YELLOW)
        return None


async def pick_model(
    dialogs: TerminalDialogs, settings: BuiltinConfig, choice: ModelChoice, current: str = ""
) -> str | None:
    offered: list[str] = []
    try:
        probe = copy.copy(choice)
        probe.name = choice.provider.model or "any"
        offered = await (await ModelClient(probe, settings).connect()).list_models()
    except GraithError as error:
        dialogs.view.say(f"warning: {error}", YELLOW)
    prefix = f"{choice.provider_name}/"
    offered += [name.removeprefix(prefix) for name in settings.models if name.startswith(prefix)]
    default = current or (offered[0] if len(offered) == 1 else choice.provider.model)
    return await _ask_text(
        dialogs, f"Which model of {choice.provider_name}?", default, list(dict.fromkeys(offered))
    )


async def _ask_text(
    dialogs: TerminalDialogs, question: str, default: str, completions: list[str] | None = None
) -> str | None:
    rows = [("bold", question), *([("dim", f"Enter alone takes {default}.")] if default else [])]
    answer = await dialogs.enter(
        InputDialog(
            rows, _PICK_HINT if completions else "Enter accepts · Esc cancels", completions=completions or []
        )
    )
    return default if answer == "" else answer
