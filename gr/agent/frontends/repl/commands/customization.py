"""The slash commands for customisation: /skills, /agents, /style, /theme and /config."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gr.agent.customization.search_path import SKILL_FILE, look_up
from gr.agent.extensions.hooks.extension import Hooks
from gr.agent.frontends.repl import theme
from gr.agent.frontends.repl.ansi import BOLD, DIM, styled
from gr.agent.frontends.repl.commands import all_commands, command
from gr.agent.frontends.repl.state import ReplState
from protocol.config.schema import BuiltinConfig
from protocol.durations import exact_duration
from protocol.paths import tilde
from protocol.text import inert_line

MAX_LABEL_WIDTH = 32

# These tables can hold keys, so only their entries' names are shown.
_SECRET_TABLES = "mcp_servers", "providers"
_THEMES = {str(name): name for name in theme.PALETTES}


class _ListRow(NamedTuple):
    label: str
    description: str
    path: Path | None


@command("skills", immediate=True)
async def skills(repl: ReplState, text: str) -> None:
    """List the skills, and your own commands"""
    customizations, listed = repl.factory.customizations, list[_ListRow]()
    typeable = customizations.slash_commands
    for file in [*customizations.skills.values(), *customizations.commands.values()]:
        name = f"/{file.name}"
        if typeable.get(file.name) is not file:
            name = file.name
        elif file.name in all_commands():
            name = f"/{file.group or 'my'}:{file.name}"
        listed.append(_ListRow(f"{name} {file.text('argument-hint')}".strip(), file.description, file.path))
    if listed:
        _print_by_folder(repl, listed)
    else:
        repl.view.say("There are none. Add .agents/skills/NAME/SKILL.md or .agents/commands/NAME.md.")


@command("agents", "[NAME]", completions=lambda repl: repl.factory.customizations.named_agents)
async def agents(repl: ReplState, text: str) -> None:
    """List the named agents, or be one"""
    factory = repl.factory
    if text:
        if model := look_up("named agent", text, factory.customizations.named_agents).model:
            repl.use_model(factory.model(model))
        repl.view.say(f"This agent is now {factory.switch_agent(text).name}.", DIM)
        return
    named_agents = factory.customizations.named_agents.values()
    rows = [
        _ListRow(f"{x.name} (now)" if x == factory.named_agent else x.name, x.description, x.path)
        for x in named_agents
    ]
    _print_by_folder(repl, rows)


@command("style", "[NAME]", immediate=True, completions=lambda repl: repl.factory.customizations.styles)
async def style(repl: ReplState, text: str) -> None:
    """Choose how it writes"""
    styles = repl.factory.customizations.styles
    if text:
        repl.settings.output_style = look_up("output style", text, styles).name
    _say_choice(repl, "output_style", repl.settings.output_style or "default", styles, bool(text))


@command("theme", "[NAME]", immediate=True, completions=lambda repl: _THEMES)
async def choose_theme(repl: ReplState, text: str) -> None:
    """Choose the colours"""
    if text:
        repl.settings.theme = look_up("theme", text, _THEMES)
        theme.use(repl.settings.theme)
    _say_choice(repl, "theme", repl.settings.theme, _THEMES, bool(text))


@command("config", immediate=True)
async def config(repl: ReplState, text: str) -> None:
    """Show the settings, plugins and hooks in force"""
    factory = repl.factory
    now, defaults = (
        msgspec.to_builtins(each, enc_hook=exact_duration) for each in (factory.settings, BuiltinConfig())
    )
    rows = [
        *_changed_settings(now, defaults),
        *(("Plugin", tilde(each.folder)) for each in factory.customizations.plugins),
    ]
    for hook in [] if factory.options.bare else factory.extensions[Hooks].definitions:
        event = f"{hook.event}({hook.matcher})" if hook.matcher else hook.event
        rows.append(("Hook", f"{event}: {hook.command}"))
    repl.view.table(rows or [("[builtin]", "Everything is at its default.")])
    repl.view.say("`gr config edit` changes [builtin], for the next start.", DIM)


def _changed_settings(
    now: dict[str, Any], defaults: dict[str, Any], prefix: str = ""
) -> Iterator[tuple[str, str]]:
    for key, value in now.items():
        if value == defaults.get(key) or key == "hooks":
            continue
        if isinstance(value, dict) and key not in _SECRET_TABLES:
            yield from _changed_settings(value, defaults.get(key, {}), f"{prefix}{key}.")
        elif value or key in defaults:
            yield (
                prefix + key,
                msgspec.json.encode([*value] if key in _SECRET_TABLES else value).decode()[:200],
            )


def _print_by_folder(repl: ReplState, listed: Iterable[_ListRow]) -> None:
    """Print a row for each skill, custom command or agent definition, under the folder that it comes from."""
    folders: dict[str, list[_ListRow]] = {}
    for each in listed:
        folder = each.path and each.path.parents[each.path.name == SKILL_FILE]
        folders.setdefault(repl.factory.workspace.display_path(folder) if folder else "Built in", []).append(
            each
        )
    screen = repl.dialogs.screen
    indent = min(max(len(each.label) for group in folders.values() for each in group), MAX_LABEL_WIDTH)
    for title, group in folders.items():
        rows = [styled(inert_line(title), DIM)]
        for label, description, _ in group:
            label = f"  {inert_line(label):{indent}}  "
            room = max(screen.width - len(label) - 1, 1)
            fitted = description if len(description) <= room else f"{description[: room - 1]}…"
            rows.append(styled(label, BOLD) + styled(fitted))
        screen.print("\n".join(["", *rows]))


def _say_choice(repl: ReplState, key: str, chosen: str, choices: dict[str, Any], changed: bool) -> None:
    rest = (
        f"To keep it: gr config set builtin.{key} {chosen}"
        if changed
        else f"Choose from {', '.join(choices)}."
    )
    repl.view.say(f"The {key.replace('_', ' ')} is {chosen}. {rest}", DIM)
