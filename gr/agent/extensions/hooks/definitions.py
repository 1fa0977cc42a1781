"""Loads hook definitions from the person's config and plugins, and never from a repository."""

import re
import shlex
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import msgspec

from gr.agent.customization.plugins import PLUGIN_ROOT_VARIABLE, read_json
from gr.agent.data_dir import config_folder
from gr.agent.permissions.rules import PermissionRule
from gr.agent.permissions.shell_parser import parse_shell
from gr.agent.permissions.tool_traits import canonical_name, traits_of
from gr.agent.runtime import Runtime
from protocol.config.load import did_you_mean
from protocol.config.schema import HookGroup
from protocol.errors import GraithError
from protocol.paths import tilde

EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure"),
    *("Notification", "PreCompact", "Stop", "SessionEnd"),
)


class _HookEntry(msgspec.Struct):
    type: str = "command"
    command: str = ""
    args: list[str] | None = None  # If `args` is given, `command` is a program rather than a shell command.
    timeout: Annotated[float, msgspec.Meta(gt=0)] = 60
    condition: str = msgspec.field(default="", name="if")
    in_background: bool = msgspec.field(default=False, name="async")


class _MatcherGroup(msgspec.Struct):
    hooks: list[_HookEntry]  # This has no default, or a command written in place of the list would be missed.
    matcher: str | None = None

    def __post_init__(self) -> None:
        HookGroup(self.matcher or "")  # The constructor validates the pattern.


class HookDefinition(NamedTuple):
    event: str
    matcher: str
    command: str
    timeout: float
    env: dict[str, str]
    condition: PermissionRule | None
    in_background: bool

    def lists_by_name(self, subject: str) -> bool:
        """Whether the hook's matcher, such as `Edit|Write`, lists the tool `subject` by name.

        Claude Code's name for the tool counts too.
        """
        return subject in map(canonical_name, re.split(r"[|,\s]+", self.matcher))

    def matches(self, subject: str | None) -> bool:
        """Whether the hook's `matcher` pattern selects `subject`, such as a tool's name.

        Plain names, such as `Edit|Write`, must equal the whole subject. Any other matcher is a regular
        expression, which may match a part.
        """
        if subject is None or self.matcher in ("", "*"):
            return True
        is_plain = re.fullmatch(r"[\w|, -]+", self.matcher)
        return self.lists_by_name(subject) if is_plain else bool(re.search(self.matcher, subject))

    def condition_holds(self, tool: str, tool_input: dict[str, Any], folder: Path) -> bool:
        """Whether a tool call matches the permission rule in the hook's `if` field, or the hook has no `if`.

        The rule is matched as a deny rule is, so one matching command in a shell line is enough. That is
        because most such hooks are there to block something.
        """
        if not (rule := self.condition) or rule.denies_all_of(tool):
            return True
        if not rule.has_pattern_for(tool):
            return False
        if traits_of(tool).effect == "shell":
            return any(map(rule.denies, parse_shell(str(tool_input.get("command"))).commands))
        return "file_path" not in tool_input or rule.denies_path(str(tool_input["file_path"]), folder)


def load_hooks(runtime: Runtime) -> list[HookDefinition]:
    """Return the hooks from the person's config, their `hooks.json` and their plugins.

    A faulty file is an error, since going on without a hook that blocks dangerous calls is worse than
    stopping. A single hook that graith cannot run is left out with a warning.
    """
    hooks = [*_parse_table("your config", msgspec.to_builtins(runtime.settings.hooks), {}, runtime.warn)]
    files = {config_folder() / "hooks.json": dict[str, str]()}
    for plugin in runtime.customizations.plugins:
        files |= {
            path: {PLUGIN_ROOT_VARIABLE: str(plugin.folder)}
            for path in plugin.paths_for("hooks", "hooks/hooks.json")
        }
    for path, env in files.items():
        content = read_json(path, dict[str, Any]) or {}
        if not isinstance(table := content.get("hooks", content) or {}, dict):
            raise GraithError("config", f"{tilde(path)}: hooks is not an object")
        hooks += _parse_table(tilde(path), table, env, runtime.warn)
    return hooks


def _parse_table(
    source: str, table: dict[str, Any], env: dict[str, str], warn: Callable[[str], None]
) -> Iterator[HookDefinition]:
    if unknown := [event for event in table if event not in EVENTS]:
        hints = filter(None, (did_you_mean(event, EVENTS, 0.8) for event in unknown))
        warn("; ".join([f"graith never runs the hooks for {', '.join(unknown)} in {source}", *hints]))
    for event in EVENTS:
        try:
            groups = msgspec.convert(table.get(event, []), list[_MatcherGroup], strict=False)
        except ValueError as error:
            raise GraithError("config", f"{source}: {event}: {error}") from None
        for group in groups:
            for entry in group.hooks:
                try:
                    yield _parse_hook(event, group.matcher or "", entry, env)
                except GraithError as error:
                    warn(f"a {event} hook in {source} is left out: {error}")


def _parse_hook(event: str, matcher: str, entry: _HookEntry, env: dict[str, str]) -> HookDefinition:
    if entry.type != "command" or not entry.command:
        raise GraithError("invalid", "only the type command is run, and it needs a command")
    command = (
        entry.command if entry.args is None else " ".join(map(_quote_argument, [entry.command, *entry.args]))
    )
    condition = PermissionRule.parse(entry.condition) if entry.condition else None
    return HookDefinition(event, matcher, command, entry.timeout, env, condition, entry.in_background)


def _quote_argument(text: str) -> str:
    """Quote an argument for the shell, so that only Claude Code's `${CLAUDE_...}` variables are expanded."""
    return re.sub(r"\$\{CLAUDE_\w+\}", r"""'"\g<0>"'""", shlex.quote(text))
