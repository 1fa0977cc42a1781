"""Decides on a tool call. Rules come from flags, the config and the person's answers, never a repository."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from gr.agent.home import Saved, Versioned, home
from gr.agent.permissions.danger import Secrets, is_critical
from gr.agent.permissions.read_only import read_only_commands
from gr.agent.permissions.rules import Rule, rule_for
from gr.agent.permissions.shell import Command, Line
from gr.agent.workspace import Workspace, real
from protocol.config.schema import Builtin, PermissionMode
from protocol.errors import GraithError
from protocol.paths import default_config

Scope = Literal["once", "session", "project", "everywhere"]

SECRET = "blocked: protected secret file (secret_file_protected). Do not try to reach it in another way."
CRITICAL = "blocked: this command could wreck the machine, and is refused in every mode."
PLANNING = "Plan mode allows only reading. Call ExitPlanMode when the plan is ready."


@dataclass
class Access:
    """What a call would touch."""

    kind: Literal["none", "read", "edit", "shell", "fetch", "start"] = "none"
    paths: list[Path] = field(default_factory=list)
    line: Line | None = None
    host: str = ""


class Verdict(NamedTuple):
    action: Literal["allow", "ask", "deny"]
    reason: str = ""


class Grants(Versioned):
    everywhere: list[str] = []
    projects: dict[str, list[str]] = {}
    denied: list[str] = []


GRANTS = Saved("permissions.json", Grants)


class Policy:
    def __init__(self, workspace: Workspace, settings: Builtin) -> None:
        self._workspace = workspace
        self._secrets = Secrets()
        self._configured = [
            [*map(Rule.parse, specs)] for specs in (settings.allowed_tools, settings.disallowed_tools)
        ]
        self._session: list[Rule] = []
        self.session_lines: set[str] = set()
        self._session_commands: set[tuple[str, ...]] = set()
        self.mode: PermissionMode = "default"
        self.switch_to(settings.permission_mode)
        self.refresh()

    def switch_to(self, mode: PermissionMode) -> None:
        if mode == "bypassPermissions" and os.geteuid() == 0:
            hint = "use another user, or name what may run with --allowed-tools"
            raise GraithError("forbidden", "bypassPermissions is refused to root", hint)
        self.mode = mode

    def refresh(self) -> None:
        """Other agents save answers too."""
        saved = GRANTS.read()
        project = saved.projects.get(self._workspace.project, []) if saved.projects else []
        self.allowed = [*self._configured[0], *map(Rule.parse, saved.everywhere + project), *self._session]
        self.denied = [*self._configured[1], *map(Rule.parse, saved.denied)]

    def hides(self, tool: str) -> bool:
        return any(rule.covers_all_of(tool) for rule in self.denied)

    def judge(self, tool: str, access: Access) -> Verdict:
        if refusal := self.refusal(tool, access):
            return Verdict("deny", refusal)
        if self.mode == "bypassPermissions" or self.is_harmless(access):
            return Verdict("allow")
        if self.mode == "plan" and access.kind not in ("read", "fetch"):
            return Verdict("deny", PLANNING)
        accepted = (
            self.mode == "acceptEdits" and access.kind == "edit" and all(map(self._is_ordinary, access.paths))
        )
        return Verdict("allow" if accepted or self._is_allowed(tool, access) else "ask")

    def refusal(self, tool: str, access: Access) -> str:
        """Why no mode and no answer lets it run. Empty if one may."""
        if any(map(self._secrets.hold, access.paths)):
            return SECRET
        if access.line and is_critical(access.line):
            return CRITICAL
        for rule in self.denied:
            if rule.covers_all_of(tool) or (rule.narrows(tool) and self._forbids(rule, access)):
                return f"The rule {rule} denies this."
        return ""

    def is_harmless(self, access: Access) -> bool:
        if access.line:
            return access.line.is_plain and not self._unproven(access.line)
        return access.kind == "none" or (
            access.kind == "read" and all(map(self._workspace.holds, access.paths))
        )

    def needs_no_leave_for_git(self, line: Line) -> bool:
        """Whether it has a git command that runs only because it is taken to read."""
        gits = [command for command in line.commands if command.program == "git"]
        return bool(gits) and line.is_plain and not all(each in self._unproven(line) for each in gits)

    def conceals(self, path: str) -> bool:
        """Whether a search has to pass over this file."""
        names = {path, os.path.realpath(path)} if os.path.islink(path) else {path}
        rules = [rule for rule in self.denied if rule.narrows("Read")]
        return any(
            self._secrets.named(name)
            or any(rule.matches_path(name, self._workspace.folder) for rule in rules)
            for name in names
        )

    def lasting_rules(self, tool: str, access: Access) -> list[Rule]:
        """What an "always" would save. Empty where no rule can describe the call."""
        if access.line:
            commands = self._uncovered(access.line, self.allowed) if access.line.is_plain else []
            return list(dict.fromkeys(map(rule_for, commands)))
        if access.host:
            return [Rule(tool, f"domain:{access.host}")]
        # A name's own wildcards would widen the rule.
        names = [
            re.sub(r"[*{\[]", "?", str(real(path))) + ("/**" if path.is_dir() else "*")
            for path in access.paths
        ]
        return [Rule(tool, name) for name in dict.fromkeys(names)] or [Rule(tool)]

    def grant(self, scope: Scope, tool: str, access: Access) -> None:
        if scope == "session" and access.line:
            self.session_lines.add(access.line.text)
            self._session_commands |= {each.texts for each in access.line.commands if access.line.is_plain}
        elif scope == "session":
            self._session += self.lasting_rules(tool, access)
        elif scope != "once":
            with GRANTS.changing() as saved:
                project = self._workspace.project
                rules = saved.everywhere if scope == "everywhere" else saved.projects.setdefault(project, [])
                rules += [str(rule) for rule in self.lasting_rules(tool, access) if str(rule) not in rules]
        self.refresh()

    def save(self, rule: Rule, allow: bool) -> None:
        with GRANTS.changing() as saved:
            rules = saved.everywhere if allow else saved.denied
            rules += [str(rule)] * (str(rule) not in rules)
        self.refresh()

    def forget(self, rule: Rule | None) -> None:
        """With no rule, all the answers that were for this session."""
        self._session = [each for each in self._session if rule and each != rule]
        if not rule:
            self.session_lines, self._session_commands = set(), set()
        elif rule in self._configured[0] + self._configured[1]:
            raise GraithError("invalid", f"{rule} comes from a flag or from config.toml", "remove it there")
        elif rule not in self.allowed + self.denied:
            raise GraithError("not_found", f"there is no rule {rule}")
        else:
            with GRANTS.changing() as saved:
                for rules in saved.everywhere, saved.denied, saved.projects.get(self._workspace.project, []):
                    rules[:] = [each for each in rules if each != str(rule)]
        self.refresh()

    def _forbids(self, rule: Rule, access: Access) -> bool:
        if line := access.line:
            return rule.pattern == line.text.strip() or any(map(rule.denies, line.commands))
        if access.host:
            return rule.matches_host(access.host)
        names = {str(name) for path in access.paths for name in (path, real(path))}
        return any(rule.matches_path(name, self._workspace.folder) for name in names)

    def _is_allowed(self, tool: str, access: Access) -> bool:
        whole = any(rule.covers_all_of(tool) for rule in self.allowed)
        rules = [rule for rule in self.allowed if rule.narrows(tool)]
        if line := access.line:
            if line.text in self.session_lines or any(rule.pattern == line.text.strip() for rule in rules):
                return True
            if whole:  # A denied command could be hiding in an opaque line.
                return not (line.opaque and any(rule.narrows(tool) for rule in self.denied))
            return line.is_plain and not self._uncovered(line, rules)
        if whole or access.host:
            return whole or any(rule.matches_host(access.host) for rule in rules)
        return bool(access.paths) and all(
            any(rule.matches_path(str(real(path)), self._workspace.folder) for rule in rules)
            for path in access.paths
        )

    def _uncovered(self, line: Line, rules: list[Rule]) -> list[Command]:
        return [
            command
            for command in self._unproven(line)
            if command.texts not in self._session_commands
            and not any(rule.narrows("Bash") and rule.allows(command) for rule in rules)
        ]

    def _unproven(self, line: Line) -> list[Command]:
        """Its commands that are not known only to read."""
        verdicts = read_only_commands(line, self._workspace, self._is_readable)
        return [command for command, reads in zip(line.commands, verdicts, strict=True) if not reads]

    def _is_readable(self, path: Path) -> bool:
        return self._workspace.holds(path) and not (
            self.conceals(str(path)) or self.conceals(str(real(path)))
        )

    def _is_ordinary(self, path: Path) -> bool:
        """An edit of git's files or of graith's would run a command later, or grant a permission."""
        path = real(path)
        ours = any(path.is_relative_to(real(folder)) for folder in (home(), default_config().parent))
        gits = {".git", ".gitconfig"} & {part.lower() for part in path.parts}
        return self._workspace.holds(path) and not (ours or gits)
