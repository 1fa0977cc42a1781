"""Decides whether a tool call is allowed, is denied, or needs the person's approval."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from gr.agent.data_dir import agent_home, config_folder
from gr.agent.permissions.danger import SecretFiles, is_critical
from gr.agent.permissions.grants import Grants
from gr.agent.permissions.read_only import ReadOnlyChecker
from gr.agent.permissions.rules import TOP_OF_CHECKOUT, PermissionRule, rule_for
from gr.agent.permissions.shell_parser import ShellLine, SimpleCommand
from gr.agent.permissions.tool_traits import Effect
from gr.agent.workspace import AgentWorkspace, real_path
from protocol.config.schema import BuiltinConfig, PermissionMode
from protocol.errors import GraithError

ApprovalScope = Literal["once", "session", "project", "everywhere"]

SECRET = "blocked: protected secret file (secret_file_protected). Do not try to reach it in another way."
CRITICAL = "blocked: this command could wreck the machine, and is refused in every mode."
PLANNING = "Plan mode allows only reading. Call ExitPlanMode when the plan is ready."
READ_ONLY = "This agent can only read. Say in your answer what should be changed or run."


@dataclass
class Access:
    """The files, command line or host that a tool call would touch, and in what way."""

    kind: Effect = "none"
    paths: list[Path] = field(default_factory=list)
    line: ShellLine | None = None
    host: str = ""
    # If there is no path or host, rule patterns and approvals for the session are matched against this name.
    name: str = ""


class PermissionVerdict(NamedTuple):
    action: Literal["allow", "ask", "deny"]
    reason: str = ""


class PermissionPolicy:
    """Judges tool calls by the permission mode, the rules, and the approvals given so far."""

    def __init__(
        self, workspace: AgentWorkspace, settings: BuiltinConfig, config: Path | None = None
    ) -> None:
        self._own = [agent_home(), config_folder(), *filter(None, [config])]
        self.grants = Grants(workspace, settings)
        self.mode: PermissionMode = "default"
        self.read_only = False  # If true, this holds in every mode, whatever the rules allow.
        self._workspace = workspace
        self._secrets = SecretFiles()
        self._reader = ReadOnlyChecker(workspace, self.conceals)
        self.switch_to(settings.permission_mode)

    def switch_to(self, mode: PermissionMode) -> None:
        if mode == "bypassPermissions" and os.geteuid() == 0:
            hint = "use another user, or name what may run with --allowed-tools"
            raise GraithError("forbidden", "bypassPermissions is refused to root", hint)
        self.mode = mode

    def hides(self, tool: str) -> bool:
        """Whether a rule denies every call of the tool, which is then not offered to the model."""
        return any(rule.denies_all_of(tool) for rule in self.grants.denied)

    def judge(self, tool: str, access: Access) -> PermissionVerdict:
        if refusal := self.refusal(tool, access):
            return PermissionVerdict("deny", refusal)
        if self.mode == "bypassPermissions" or self.is_harmless(access):
            return PermissionVerdict("allow")
        if self.mode == "plan" and access.kind not in ("read", "fetch"):
            return PermissionVerdict("deny", PLANNING)
        if (
            self.mode == "acceptEdits"
            and access.kind == "edit"
            and all(map(self._accepts_edit_of, access.paths))
        ):
            return PermissionVerdict("allow")
        allowed = self._allows_line(access.line) if access.line else self._allows(tool, access)
        return PermissionVerdict("allow" if allowed else "ask")

    def refusal(self, tool: str, access: Access) -> str:
        """Return why a tool call is refused in every permission mode, even if approved, or else ""."""
        if any(map(self._secrets.is_secret, access.paths)):
            return SECRET
        if access.line and is_critical(access.line):
            return CRITICAL
        for rule in self.grants.denied:
            if rule.denies_all_of(tool) or (rule.has_pattern_for(tool) and self._forbids(rule, access)):
                return f"The rule {rule} denies this."
        if self.read_only and access.kind not in ("read", "fetch") and not self.is_harmless(access):
            return READ_ONLY
        return ""

    def is_harmless(self, access: Access) -> bool:
        """Whether a tool call touches nothing, or only reads inside the agent's working and added folders."""
        if access.line:
            return access.line.is_plain and not self._not_read_only(access.line)
        return access.kind == "none" or (
            access.kind == "read" and all(map(self._workspace.contains, access.paths))
        )

    def runs_git_unasked(self, line: ShellLine) -> bool:
        """Whether a shell line has a git command that counts as read-only, and so needs no approval."""
        gits = [command for command in line.commands if command.program == "git"]
        unproven = self._not_read_only(line) if gits and line.is_plain else gits
        return any(command not in unproven for command in gits)

    def conceals(self, path: str) -> bool:
        """Whether a file is a secret or a rule denies reading it, so that searches must skip it."""
        names = {path, os.path.realpath(path)} if os.path.islink(path) else {path}
        rules, folder = self.grants.unreadable, self._workspace.folder
        return any(
            self._secrets.has_secret_name(name) or any(rule.denies_path(name, folder) for rule in rules)
            for name in names
        )

    def rules_to_save(self, tool: str, access: Access) -> list[PermissionRule]:
        """Return the allow rules to save if the person approves a tool call with "always".

        There are none for a shell line that writes to a file with `>`, or whose commands cannot all be known.
        """
        if access.line:
            commands = self._uncovered(access.line) if access.line.is_plain else []
            return list(dict.fromkeys(map(rule_for, commands)))
        if access.host:
            return [PermissionRule(tool, f"domain:{access.host}")]
        names = map(self._pattern_for, access.paths)
        return [PermissionRule(tool, name) for name in dict.fromkeys(names)] or [PermissionRule(tool)]

    def grant(self, scope: ApprovalScope, tool: str, access: Access) -> None:
        """Remember the person's approval of a tool call, so that the like of it is not asked about again.

        A `scope` of "project" or "everywhere" saves rules in permissions.json. "session" remembers the exact
        command, path or host in memory, and "once" remembers nothing.
        """
        if scope == "project" or scope == "everywhere":
            self.grants.save(self.rules_to_save(tool, access), scope)
        elif scope == "session" and (line := access.line):
            self.grants.lines.add(line.text)
            self.grants.commands |= {command.texts for command in line.commands if line.is_plain}
        elif scope == "session":
            self.grants.subjects |= {(access.kind, subject) for subject in _subjects(access)}

    def _pattern_for(self, path: Path) -> str:
        """Return the pattern of a rule for one path. In the checkout, it matches in every worktree."""
        real, root = real_path(path), self._workspace.root
        is_in_checkout = root in real.parents and os.path.exists(root / ".git")
        name = f"{TOP_OF_CHECKOUT}{real.relative_to(root)}" if is_in_checkout else str(real)
        # Wildcard characters in a file's name would widen the rule.
        return re.sub(r"[*{\[]", "?", name) + ("/**" if path.is_dir() else "*")

    def _forbids(self, rule: PermissionRule, access: Access) -> bool:
        if line := access.line:
            return rule.pattern == line.text.strip() or any(map(rule.denies, line.commands))
        if access.host:
            return rule.matches_host(access.host)
        if not access.paths:
            return rule.matches_name(access.name)
        names = {str(name) for path in access.paths for name in (path, real_path(path))}
        return any(rule.denies_path(name, self._workspace.folder) for name in names)

    def _allows(self, tool: str, access: Access) -> bool:
        rules = [rule for rule in self.grants.allowed if rule.has_pattern_for(tool)]

        def is_covered(subject: str) -> bool:
            if (access.kind, subject) in self.grants.subjects:
                return True
            if access.host:
                return any(rule.matches_host(subject) for rule in rules)
            if not access.paths:
                return any(rule.matches_name(subject) for rule in rules)
            return any(rule.allows_path(subject, self._workspace.folder) for rule in rules)

        return any(rule.allows_all_of(tool) for rule in self.grants.allowed) or all(
            map(is_covered, _subjects(access))
        )

    def _allows_line(self, line: ShellLine) -> bool:
        grants = self.grants
        if line.text in grants.lines or PermissionRule("Bash", line.text.strip()) in grants.allowed:
            return True
        if any(rule.allows_all_of("Bash") for rule in grants.allowed):
            # A denied command could be hiding in an opaque line.
            return not (line.opaque and any(rule.has_pattern_for("Bash") for rule in grants.denied))
        return line.is_plain and not self._uncovered(line)

    def _uncovered(self, line: ShellLine) -> list[SimpleCommand]:
        """Return a shell line's commands that may do more than read, and that no rule or approval allows."""
        rules = [rule for rule in self.grants.allowed if rule.has_pattern_for("Bash")]
        return [
            command
            for command in self._not_read_only(line)
            if command.texts not in self.grants.commands and not any(rule.allows(command) for rule in rules)
        ]

    def _not_read_only(self, line: ShellLine) -> list[SimpleCommand]:
        """Return the line's commands that are not known to be read-only."""
        verdicts = zip(line.commands, self._reader.only_read(line), strict=True)
        return [command for command, reads in verdicts if not reads]

    def _accepts_edit_of(self, path: Path) -> bool:
        """Whether acceptEdits mode lets the agent edit the path without asking.

        The path must be in the agent's working or added folders. Git's and graith's own files are excepted,
        since an edit of those could run a command later, or grant a permission.
        """
        path = real_path(path)
        ours = any(path.is_relative_to(real_path(folder)) for folder in self._own)
        gits = {".git", ".gitconfig"} & {part.lower() for part in path.parts}
        return self._workspace.contains(path) and not (ours or gits)


def _subjects(access: Access) -> list[str]:
    return [str(real_path(path)) for path in access.paths] or [access.host or access.name]
