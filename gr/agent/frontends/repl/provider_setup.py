"""`/provider` and `/model`."""

import copy

from gr.agent.frontends.repl.ansi import DIM, YELLOW
from gr.agent.frontends.repl.screen import Dialog
from gr.agent.frontends.repl.state import Sitting
from gr.agent.models.choice import ACCOUNTS, Accounts, Choice, account, address, needs_url, provider_names
from gr.agent.models.model import Model
from protocol.errors import GraithError
from protocol.paths import tilde

_PICK = "Type to filter · Tab picks · Enter accepts · Esc cancels"


async def set_up_provider(sitting: Sitting, name: str) -> None:
    """Nothing is saved unless it gets to the end."""
    settings, accounts = sitting.settings, copy.deepcopy(ACCOUNTS.read())
    while not (choice := _known(sitting, name, accounts)):
        rows = [
            ("bold", "Which provider?"),
            ("dim", "For a local model: ollama, lmstudio or llamacpp. For any other: custom."),
        ]
        if not (
            name := await sitting.dialogs.enter(Dialog(rows, _PICK, words=provider_names(settings))) or ""
        ):
            return
    name = choice.provider_name.removesuffix("-chat").removesuffix("-responses")
    if needs_url(choice) or choice.provider.local or name in accounts.urls:
        url = await _enter(sitting, f"The address of {name}?", choice.provider.base_url)
        if not url:
            return
        accounts.urls[name] = address(url, choice.provider)
    if not choice.provider.local:
        keep = "Enter alone keeps the one that is set" if choice.key else "Enter alone if it needs none"
        rows = [
            ("bold", f"The API key for {name}?"),
            ("dim", f"It is kept in {tilde(ACCOUNTS.path)}, for you alone."),
        ]
        if (key := await sitting.dialogs.enter(Dialog(rows, f"{keep} · Esc cancels", secret=True))) is None:
            return
        accounts.keys |= {name: key} if key else {}
    choice = account(choice.provider_name, settings, accounts)
    if accounts.keys.get(name, choice.key) != choice.key:
        sitting.view.say(
            f"warning: {choice.provider.key_variables} is set, and outranks the saved key", YELLOW
        )
    if not (model := await _pick_model(sitting, choice)):
        return
    with ACCOUNTS.changing() as saved:
        saved.keys |= {name: accounts.keys[name]} if name in accounts.keys else {}
        saved.urls |= {name: accounts.urls[name]} if name in accounts.urls else {}
        saved.model = f"{choice.provider_name}/{model}"
    await switch_model(sitting, saved.model)


async def switch_model(sitting: Sitting, spec: str) -> None:
    """With no `spec`, to one that the present provider offers."""
    if not spec:
        choice = sitting.agent.model.choice
        if not (name := await _pick_model(sitting, choice, choice.name)):
            return
        spec = f"{choice.provider_name}/{name}"
    agent = sitting.use(sitting.assembly.model(spec))
    sitting.view.say(f"The model is {agent.model.choice}.", DIM)


def _known(sitting: Sitting, name: str, accounts: Accounts) -> Choice | None:
    try:
        return account(name, sitting.settings, accounts) if name else None
    except GraithError as error:
        sitting.view.say(str(error), YELLOW)
        return None


async def _pick_model(sitting: Sitting, choice: Choice, current: str = "") -> str | None:
    offered: list[str] = []
    try:
        probe = copy.copy(choice)
        probe.name = choice.provider.model or "any"
        offered = await (await Model(probe, sitting.settings).connect()).offered()
    except GraithError as error:
        sitting.view.say(f"warning: {error}", YELLOW)
    prefix = f"{choice.provider_name}/"
    offered += [name.removeprefix(prefix) for name in sitting.settings.models if name.startswith(prefix)]
    default = current or (offered[0] if len(offered) == 1 else choice.provider.model)
    return await _enter(
        sitting, f"Which model of {choice.provider_name}?", default, list(dict.fromkeys(offered))
    )


async def _enter(sitting: Sitting, question: str, default: str, words: list[str] | None = None) -> str | None:
    rows = [("bold", question), *([("dim", f"Enter alone takes {default}.")] if default else [])]
    answer = await sitting.dialogs.enter(
        Dialog(rows, _PICK if words else "Enter accepts · Esc cancels", words=words or [])
    )
    return default if answer == "" else answer
