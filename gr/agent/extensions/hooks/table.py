"""Which hooks there are. They come from the person's config and plugins, and never from a repository."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from gr.agent.library.plugins import ROOT, read_json
from gr.agent.run import Run
from protocol.config.load import nearest
from protocol.config.schema import HookGroup
from protocol.paths import default_config

EVENTS = (
    *("SessionStart", "UserPromptSubmit", "PreToolUse", "PostToolUse", "PostToolUseFailure"),
    *("Notification", "PreCompact", "Stop", "SessionEnd"),
)


class _File(msgspec.Struct):
    hooks: dict[str, list[HookGroup]]


class Hook(NamedTuple):
    event: str
    matcher: str
    command: str
    timeout: float
    env: dict[str, str]

    def matches(self, subject: str | None) -> bool:
        """Plain names, such as `Edit|Write`, must be the whole subject. A pattern is searched for."""
        if subject is None or self.matcher in ("", "*"):
            return True
        is_plain = re.fullmatch(r"[\w|-]+", self.matcher)
        return subject in self.matcher.split("|") if is_plain else bool(re.search(self.matcher, subject))


def hooks_of(run: Run) -> list[Hook]:
    """It raises for a file that is faulty, since going on without a guard is worse than stopping."""
    files = {default_config().parent / "hooks.json": dict[str, str]()}
    files |= {each.folder / "hooks/hooks.json": {ROOT: str(each.folder)} for each in run.library.plugins}
    tables = [(run.settings.hooks, dict[str, str]())]
    tables += [(file.hooks, env) for path, env in files.items() if (file := read_json(path, _File))]
    return [
        hook
        for table, env in tables
        for event, groups in table.items()
        for hook in _usable(event, groups, env, run.warn)
    ]


def _usable(
    event: str, groups: list[HookGroup], env: dict[str, str], warn: Callable[[str], None]
) -> Iterator[Hook]:
    if event not in EVENTS:
        warn(f"hooks for {event} are never run; {nearest(event, EVENTS, 0.8) or 'graith has no such event'}")
        return
    for group in groups:
        for hook in group.hooks:
            if hook.type == "command" and hook.command:
                yield Hook(event, group.matcher, hook.command, hook.timeout, env)
            else:
                warn(f"a {event} hook is left out: only the type command is run, and it needs a command")
