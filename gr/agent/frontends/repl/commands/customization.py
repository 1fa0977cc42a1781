"""The commands that show and choose what the person has added: skills, named agents, styles and settings."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from gr.agent.customization.search_path import SKILL, named
from gr.agent.extensions.hooks.extension import Hooks
from gr.agent.frontends.repl import theme
from gr.agent.frontends.repl.ansi import BOLD, DIM, paint
from gr.agent.frontends.repl.commands import COMMANDS, command
from gr.agent.frontends.repl.state import Sitting
from protocol.config.schema import Builtin
from protocol.durations import exact_duration
from protocol.paths import tilde
from protocol.text import inert_line

WIDEST_LABEL = 32

_ONLY_NAMED = "mcp_servers", "providers"  # They can hold keys.
_THEMES = {str(name): name for name in theme.PALETTES}


class _Listed(NamedTuple):
    label: str
    description: str
    path: Path | None


@command("skills", at_once=True)
async def skills(sitting: Sitting, text: str) -> None:
    """List the skills, and your own commands"""
    library, listed = sitting.assembly.library, list[_Listed]()
    typeable = library.typeable
    for page in [*library.skills.values(), *library.commands.values()]:
        name = f"/{page.name}"
        if typeable.get(page.name) is not page:
            name = page.name
        elif page.name in COMMANDS:
            name = f"/{page.group or 'my'}:{page.name}"
        listed.append(_Listed(f"{name} {page.text('argument-hint')}".strip(), page.description, page.path))
    if listed:
        _list(sitting, listed)
    else:
        sitting.view.say("There are none. Add .agents/skills/NAME/SKILL.md or .agents/commands/NAME.md.")


@command("agents", "[NAME]", words=lambda sitting: sitting.assembly.library.personas)
async def agents(sitting: Sitting, text: str) -> None:
    """List the named agents, or be one"""
    run = sitting.assembly
    if text:
        if model := named("named agent", text, run.library.personas).model:
            sitting.use(run.model(model))
        sitting.view.say(f"This agent is now {run.become(text).name}.", DIM)
        return
    personas = run.library.personas.values()
    _list(sitting, [_Listed(x.name + " (now)" * (x == run.persona), x.description, x.path) for x in personas])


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
    sitting.view.table(rows or [("[builtin]", "Everything is at its default.")])
    sitting.view.say("`gr config edit` changes [builtin], for the next start.", DIM)


def _changed(now: dict[str, Any], defaults: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in now.items():
        if value == defaults.get(key) or key == "hooks":
            continue
        if isinstance(value, dict) and key not in _ONLY_NAMED:
            yield from _changed(value, defaults.get(key, {}), f"{prefix}{key}.")
        elif value or key in defaults:
            yield prefix + key, msgspec.json.encode([*value] if key in _ONLY_NAMED else value).decode()[:200]


def _list(sitting: Sitting, listed: Iterable[_Listed]) -> None:
    """A row for each, below the folder that it is from."""
    folders: dict[str, list[_Listed]] = {}
    for each in listed:
        folder = each.path and each.path.parents[each.path.name == SKILL]
        folders.setdefault(sitting.assembly.workspace.show(folder) if folder else "Built in", []).append(each)
    screen = sitting.dialogs.screen
    indent = min(max(len(each.label) for group in folders.values() for each in group), WIDEST_LABEL)
    for title, group in folders.items():
        rows = [paint(inert_line(title), DIM)]
        for label, description, _ in group:
            label = f"  {inert_line(label):{indent}}  "
            room = max(screen.width - len(label) - 1, 1)
            fitted = description if len(description) <= room else f"{description[: room - 1]}…"
            rows.append(paint(label, BOLD) + paint(fitted))
        screen.print("\n".join(["", *rows]))


def _say_choice(sitting: Sitting, key: str, chosen: str, choices: dict[str, Any], changed: bool) -> None:
    rest = (
        f"To keep it: gr config set builtin.{key} {chosen}"
        if changed
        else f"Choose from {', '.join(choices)}."
    )
    sitting.view.say(f"The {key.replace('_', ' ')} is {chosen}. {rest}", DIM)
