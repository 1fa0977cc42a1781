"""The settings that an editor offers in its menus: the permission mode, the model and the effort."""

import contextlib
import os
from typing import Any, cast, get_args

from acp import schema

from gr.agent.loop import BuiltinAgent
from gr.agent.models import choice
from gr.agent.runtime import Runtime
from protocol.config.providers import PROVIDERS
from protocol.config.schema import BuiltinConfig, Effort, PermissionMode
from protocol.errors import GraithError

_MODES = {
    "default": "Ask first",
    "acceptEdits": "Accept edits",
    "plan": "Plan",
    "bypassPermissions": "Bypass permissions",
}
_EFFORTS = {name: name.capitalize() for name in ("default", *get_args(Effort)[1:])}


def session_state(agent: BuiltinAgent) -> dict[str, Any]:
    """Return the mode, model and effort menus, as fields of the response that opens an ACP session.

    The permission modes are also given as `modes`, since older editors do not know `config_options`.
    """
    modes = [schema.SessionMode(id=id, name=name) for id, name in _modes().items()]
    return {
        "modes": schema.SessionModeState(current_mode_id=agent.context.policy.mode, available_modes=modes),
        "config_options": menus(agent),
    }


def menus(agent: BuiltinAgent) -> list[schema.SessionConfigOptionSelect]:
    settings, model = agent.options.settings, str(agent.model.choice)
    return [
        _menu("mode", "mode", agent.context.policy.mode, _modes()),
        _menu("model", "model", model, {name: name for name in sorted({model, *_models(settings)})}),
        _menu("effort", "thought_level", settings.effort or "default", _EFFORTS),
    ]


def set_option(runtime: Runtime, agent: BuiltinAgent, option: str, value: str) -> None:
    if option == "model":
        agent.model = runtime.model(value)
    elif option == "mode" and value in _MODES:
        runtime.policy.switch_to(cast(PermissionMode, value))
    elif option == "effort" and value in _EFFORTS:
        runtime.settings.effort = cast(Effort, "" if value == "default" else value)
    else:
        raise GraithError("invalid", f"there is no {option[:80]} {value[:80]!r}")
    agent.save_setup()


def _menu(id: str, category: str, current: str, names: dict[str, str]) -> schema.SessionConfigOptionSelect:
    rows = [schema.SessionConfigSelectOption(value=value, name=name) for value, name in names.items()]
    return schema.SessionConfigOptionSelect(
        id=id, name=id.capitalize(), category=category, current_value=current, options=rows
    )


def _modes() -> dict[str, str]:
    return {id: name for id, name in _MODES.items() if id != "bypassPermissions" or os.geteuid()}


def _models(settings: BuiltinConfig) -> list[str]:
    """Return the models that the config names, and the default model of each provider that has a key."""
    keyed = (name for name, each in PROVIDERS.items() if not each.ambient and each.key_variables)
    usable, named = [], [choice.default_model(settings), *settings.models]
    for spec in *named, *keyed:
        with contextlib.suppress(GraithError):
            if (chosen := choice.choose_model(spec, settings)).key or spec in named:
                usable.append(str(chosen))
    return usable
