"""Collects the allow and deny rules from flags, the config and saved answers, but never from a repository."""

from itertools import chain
from typing import Literal

from gr.agent.data_dir import LayeredJsonFile, VersionedContent, of_project
from gr.agent.permissions.rules import PermissionRule
from gr.agent.workspace import AgentWorkspace
from protocol.config.schema import BuiltinConfig
from protocol.errors import GraithError


class SavedRules(VersionedContent):
    everywhere: list[str] = []
    projects: dict[str, list[str]] = {}
    denied: list[str] = []


SAVED = LayeredJsonFile("permissions.json", SavedRules)


class Grants:
    """The permission rules in force, and the approvals that the person has given for this run."""

    def __init__(self, workspace: AgentWorkspace, settings: BuiltinConfig) -> None:
        self._workspace = workspace
        self._given_allowed = [*map(PermissionRule.parse, settings.allowed_tools)]
        self._given_denied = [*map(PermissionRule.parse, settings.disallowed_tools)]
        # The approvals for this run match exactly, so they are not kept as rules.
        self.lines: set[str] = set()
        self.commands: set[tuple[str, ...]] = set()
        self.subjects: set[tuple[str, str]] = set()  # Each is a kind of access, with its path, host or name.
        self.refresh()

    def refresh(self) -> None:
        """Reload the rules saved in permissions.json, since other agents may have changed them."""
        allowed, denied = list[str](), list[str]()
        for saved in SAVED.layers():
            allowed += chain(saved.everywhere, *self._of_project(saved))
            denied += saved.denied
        self.allowed = [*self._given_allowed, *map(PermissionRule.parse, dict.fromkeys(allowed))]
        self.denied = [*self._given_denied, *map(PermissionRule.parse, dict.fromkeys(denied))]

    @property
    def unreadable(self) -> list[PermissionRule]:
        """The deny rules that keep files from being read."""
        return [rule for rule in self.denied if rule.has_pattern_for("Read") or rule.denies_all_of("Read")]

    def save(self, rules: list[PermissionRule], where: Literal["project", "everywhere", "denied"]) -> None:
        with SAVED.changing() as saved:
            if where == "project":
                kept = saved.projects.setdefault(self._workspace.project, [])
            else:
                kept = saved.denied if where == "denied" else saved.everywhere
            kept += [str(rule) for rule in rules if str(rule) not in kept]
        self.refresh()

    def remove(self, rule: PermissionRule) -> None:
        if rule in self._given_allowed + self._given_denied:
            raise GraithError("invalid", f"{rule} comes from a flag or from config.toml", "remove it there")
        if rule not in self.allowed + self.denied:
            raise GraithError("not_found", f"there is no rule {rule}")
        with SAVED.changing() as saved:
            for rules in saved.everywhere, saved.denied, *self._of_project(saved):
                rules[:] = [each for each in rules if PermissionRule.parse(each) != rule]
        self.refresh()
        if rule in self.allowed + self.denied:
            hint = "remove it in `gr agent`, outside any session"
            raise GraithError("forbidden", f"{rule} was saved outside this sandbox", hint)

    def forget_answers(self) -> None:
        self.lines, self.commands, self.subjects = set(), set(), set()

    def _of_project(self, saved: SavedRules) -> list[list[str]]:
        # Finding the project runs git, which most starts can do without.
        return of_project(saved.projects, self._workspace.project) if saved.projects else []
