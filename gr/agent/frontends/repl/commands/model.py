"""The slash commands that choose the model: /model, /provider and /effort."""

from typing import cast, get_args

from gr.agent.frontends.repl import provider_setup
from gr.agent.frontends.repl.ansi import DIM
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import ReplState
from gr.agent.models.choice import provider_names
from protocol.config.schema import Effort
from protocol.errors import GraithError

EFFORTS = ["default", *get_args(Effort)[1:]]


def _models(repl: ReplState) -> list[str]:
    return [*repl.settings.models, *(f"{name}/" for name in provider_names(repl.settings))]


@command("model", "[PROVIDER/MODEL]", completions=_models)
async def model(repl: ReplState, text: str) -> None:
    """Use another model in this conversation"""
    await provider_setup.switch_model(repl, text)


@command("provider", "[NAME]", completions=lambda repl: provider_names(repl.settings))
async def provider(repl: ReplState, text: str) -> None:
    """Set up a provider, and make it the default"""
    await provider_setup.set_up_provider(repl, text)


@command("effort", "[LEVEL]", immediate=True, completions=lambda _: EFFORTS)
async def effort(repl: ReplState, text: str) -> None:
    """Set how hard the model reasons"""
    if text and text not in EFFORTS:
        raise GraithError("usage", f"{text!r} is not an effort level", f"use one of {', '.join(EFFORTS)}")
    if text:
        repl.settings.effort = cast(Effort, "" if text == "default" else text)
    repl.view.say(f"The effort is {repl.settings.effort or 'default'}.", DIM)
