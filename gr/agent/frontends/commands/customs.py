"""The commands that show and choose what the person has added: skills, named agents, styles and settings."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from gr.agent.extensions.hooks.hooks import Hooks
from gr.agent.frontends import reports, theme
from gr.agent.frontends.commands import COMMANDS, command
from gr.agent.frontends.paint import DIM
from gr.agent.frontends.sitting import Sitting
from gr.agent.library.shelves import named
from protocol.config.schema import Builtin
from protocol.durations import exact_duration
from protocol.paths import tilde

_ONLY_NAMED = "mcp_servers", "providers"  # They can hold keys.
_THEMES = {str(name): name for name in theme.PALETTES}


@command("skills", at_once=True)
async def skills(sitting: Sitting, text: str) -> None:
    """List the skills, and your own commands"""
    library, rows = sitting.assembly.library, list[tuple[str, str]]()
    for page in [*library.skills.values(), *library.commands.values()]:
        is_typeable = library.typeable.get(page.name) is page and page.name not in COMMANDS
        label = f"{'/' * is_typeable}{page.name} {page.text('argument-hint')[:20]}"
        rows += _described(sitting, label.strip(), page.description, page.path)
    none = "There are none. Put one in .agents/skills/NAME/SKILL.md, or in .agents/commands/NAME.md."
    sitting.view.say(reports.table(rows) or none)


@command("agents", "[NAME]", words=lambda sitting: sitting.assembly.library.personas)
async def agents(sitting: Sitting, text: str) -> None:
    """List the named agents, or be one"""
    run = sitting.assembly
    if text:
        if model := named("named agent", text, run.library.personas).model:
            sitting.use(run.model(model))
        sitting.view.say(f"This agent is now {run.become(text).name}.", DIM)
        return
    rows: list[tuple[str, str]] = []
    for each in run.library.personas.values():
        mark = "* " if each == run.persona else "  "
        rows += _described(sitting, mark + each.name, each.description, each.path)
    sitting.view.say(reports.table(rows))


@command("style", "[NAME]", at_once=True, words=lambda sitting: sitting.assembly.library.styles)
async def style(sitting: Sitting, text: str) -> None:
    """Choose how it writes"""
    styles = sitting.assembly.library.styles
    if text:
        sitting.settings.output_style = named("output style", text, styles).name
    _say_choice(sitting, "output_style", sitting.settings.output_style or "default", styles, bool(text))


@command("theme", "[NAME]", at_once=True, words=lambda sitting: _THEMES)
async def choose_theme(sitting: Sitting, text: str) -> None:
    """Choose the colours"""
    if text:
        sitting.settings.theme = named("theme", text, _THEMES)
        theme.use(sitting.settings.theme)
    _say_choice(sitting, "theme", sitting.settings.theme, _THEMES, bool(text))


@command("config", at_once=True)
async def config(sitting: Sitting, text: str) -> None:
    """Show the settings, plugins and hooks in force"""
    run = sitting.assembly
    now, defaults = (msgspec.to_builtins(each, enc_hook=exact_duration) for each in (run.settings, Builtin()))
    rows = [*_changed(now, defaults), *(("Plugin", tilde(each.folder)) for each in run.library.plugins)]
    for hook in [] if run.options.bare else run.extensions[Hooks].table:
        rows.append(("Hook", f"{hook.event}{hook.matcher and f'({hook.matcher})'}: {hook.command}"))
    sitting.view.say(reports.table(rows) or "Everything is at its default.")
    sitting.view.say("`gr config edit` changes [builtin], for the next start.", DIM)


def _changed(now: dict[str, Any], defaults: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in now.items():
        if value == defaults.get(key) or key == "hooks":
            continue
        if isinstance(value, dict) and key not in _ONLY_NAMED:
            yield from _changed(value, defaults.get(key, {}), f"{prefix}{key}.")
        elif value or key in defaults:
            yield prefix + key, msgspec.json.encode([*value] if key in _ONLY_NAMED else value).decode()[:200]


def _described(sitting: Sitting, label: str, description: str, path: Path | None) -> list[tuple[str, str]]:
    where = sitting.assembly.workspace.show(path) if path else ""
    return [(label, description[:200] or " "), ("", where)]


def _say_choice(sitting: Sitting, key: str, chosen: str, choices: dict[str, Any], changed: bool) -> None:
    rest = (
        f"To keep it: gr config set builtin.{key} {chosen}"
        if changed
        else f"Choose from {', '.join(choices)}."
    )
    sitting.view.say(f"The {key.replace('_', ' ')} is {chosen}. {rest}", DIM)
