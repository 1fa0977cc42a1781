"""The slash commands that choose the model: /model, /provider and /effort."""

from typing import cast, get_args

from gr.agent.frontends.repl import provider_setup
from gr.agent.frontends.repl.ansi import DIM
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import ReplState
from gr.agent.models.choice import provider_names
from gr.agent.outside import is_sandboxed
from protocol.config.schema import Effort
from protocol.errors import GraithError
from protocol.messages.builtin import OpenAgentDialog

EFFORTS = ["default", *get_args(Effort)[1:]]


def _models(repl: ReplState) -> list[str]:
    return [*repl.settings.models, *(f"{name}/" for name in provider_names(repl.settings))]


def _switch_model(repl: ReplState, spec: str) -> None:
    agent = repl.use_model(repl.factory.model(spec))
    repl.view.say(f"The model is {agent.model.choice}.", DIM)


@command("model", "[PROVIDER/MODEL]", completions=_models)
async def model(repl: ReplState, text: str) -> None:
    """Use another model in this conversation"""
    if not text:
        choice = repl.agent.model.choice
        if not (name := await provider_setup.pick_model(repl.dialogs, repl.settings, choice, choice.name)):
            return
        text = f"{choice.provider_name}/{name}"
    _switch_model(repl, text)


@command("provider", "[NAME]", completions=lambda repl: provider_names(repl.settings))
async def provider(repl: ReplState, text: str) -> None:
    """Set up a provider, and make it the default"""
    if is_sandboxed():
        spec = await repl.dialogs.outside(OpenAgentDialog("provider", text))
    else:
        spec = await provider_setup.ask_for_account(repl.dialogs, repl.settings, text)
    if spec:
        _switch_model(repl, spec)


@command("effort", "[LEVEL]", immediate=True, completions=lambda _: EFFORTS)
async def effort(repl: ReplState, text: str) -> None:
    """Set how hard the model reasons"""
    if text and text not in EFFORTS:
        raise GraithError("usage", f"{text!r} is not an effort level", f"use one of {', '.join(EFFORTS)}")
    if text:
        repl.settings.effort = cast(Effort, "" if text == "default" else text)
    repl.view.say(f"The effort is {repl.settings.effort or 'default'}.", DIM)
