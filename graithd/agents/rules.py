"""Matches detection rules, the patterns that tell an agent's state, against its terminal title or screen."""

import re
from typing import NamedTuple

from graithd.agents.catalog import ADAPTERS
from protocol.config.schema import AgentConfig, DetectionRule

CURSOR = "‸"


class ScreenView(NamedTuple):
    """The text of a screen and the place of its cursor, as detection rules see them."""

    rows: list[str]
    y: int
    before: str  # This is the cursor's row, up to the cursor.
    after: str  # This is the rest of that row, without any faint placeholder text.


class ScreenMatch(NamedTuple):
    rule: DetectionRule
    detail: str = ""  # This is the text that the pattern's group `detail` matched.


def rules_for(agent: AgentConfig, adapter: str | None) -> list[DetectionRule]:
    """Return the rules that read an agent's state from its terminal: the user's first, then the adapter's."""
    ready = (
        [DetectionRule(id="ready_pattern", state="ready", cursor_line=agent.ready_pattern)]
        if agent.ready_pattern
        else []
    )
    return [*agent.rules, *ready, *(ADAPTERS[adapter].parsed_rules() if adapter else [])]


def match_title(rules: list[DetectionRule], title: str) -> DetectionRule | None:
    return next((rule for rule in rules if rule.title and re.search(rule.title, title)), None)


def match_screen(rules: list[DetectionRule], view: ScreenView) -> ScreenMatch | None:
    rows = [*view.rows[: view.y], f"{view.before}{CURSOR}{view.after}", *view.rows[view.y + 1 :]]
    plain = "\n".join(view.rows).rstrip()
    marked = "\n".join(rows).rstrip()
    for rule in rules:
        if rule.screen and (
            found := re.search(rule.screen, marked if CURSOR in rule.screen else plain, re.M)
        ):
            return ScreenMatch(rule, found.groupdict().get("detail") or "")
        if rule.cursor_line and _at_cursor(rule.cursor_line, view):
            return ScreenMatch(rule)
    return None


def _at_cursor(pattern: str, view: ScreenView) -> bool:
    """Whether the pattern matches on the cursor's row or, if that is blank, at the very end of the output."""
    if view.rows[view.y]:
        return any(re.search(pattern, text) for text in (view.before + view.after, view.rows[view.y]))
    last = next((row for row in reversed(view.rows) if row), "")
    return any(found.end() == len(last) for found in re.finditer(pattern, last))
