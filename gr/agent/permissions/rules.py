"""Parses and matches permission rules, such as `Bash(git status *)` and `Edit(src/**)`."""

import functools
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from gr.agent.globs import glob_to_regex, split_glob
from gr.agent.permissions.shell_parser import ShellWord, SimpleCommand
from gr.agent.permissions.tool_traits import MCP_PREFIX, traits_of
from gr.agent.workspace import checkout_root
from protocol.errors import GraithError

TOP_OF_CHECKOUT = ":/"  # As in git, a path that begins like this is relative to the top of the checkout.

# For these commands, two or three words say what the command does. For any other, the first word does.
_TWO_WORDS = """
apt bash brew bun bundle cargo deno docker dotnet git go gr gradle helm just kubectl make mix mvn node npm npx
pip pip3 pnpm podman poetry python python3 ruby sh systemctl terraform uv uvx yarn
"""
_THREE_WORDS = [
    *("aws", "gcloud", "gh", "docker compose", "bundle exec", "uv pip", "python -m", "python3 -m"),
    *(
        f"{tool} {verb}"
        for tool in ("bun", "npm", "pnpm", "poetry", "uv", "yarn")
        for verb in ("run", "exec")
    ),
]
_ARITY = dict.fromkeys(_TWO_WORDS.split(), 2) | dict.fromkeys(_THREE_WORDS, 3)


@dataclass(frozen=True)
class PermissionRule:
    """A rule that allows or denies tool calls: a tool's name and an optional pattern, as in `Edit(src/**)`.

    The same rule matches more calls as a deny rule than as an allow rule.
    """

    tool: str
    pattern: str | None = None

    @classmethod
    def parse(cls, spec: str) -> "PermissionRule":
        if not (found := re.fullmatch(r"([\w*-]+)(?:\((.+)\))?", spec.strip(), re.S)):
            hint = "write Tool or Tool(pattern), such as Bash(git status *)"
            raise GraithError("invalid", f"{spec[:200]!r} is not a permission rule", hint)
        if found[1] == "Bash" and re.match(r"""[^'"]*(^| )\* """, found[2] or ""):
            raise GraithError("invalid", f"{spec[:200]!r} has a * before its end", "a * can only come last")
        return cls(found[1], None if found[2] == "*" and found[1] == "Bash" else found[2])

    def __str__(self) -> str:
        return self.tool if self.pattern is None else f"{self.tool}({self.pattern})"

    def allows_all_of(self, tool: str) -> bool:
        """Whether the rule, as an allow rule, covers every call of `tool`."""
        server = self.tool.startswith(MCP_PREFIX) and tool.startswith(self.tool.removesuffix("__*") + "__")
        named = self.tool in ("*", tool) or self.tool in traits_of(tool).allowed_with
        return self.pattern is None and (named or server)

    def denies_all_of(self, tool: str) -> bool:
        """Whether the rule, as a deny rule, covers every call of `tool`."""
        return self.allows_all_of(tool) or (self.pattern is None and self.tool in traits_of(tool).denied_with)

    def has_pattern_for(self, tool: str) -> bool:
        """Whether the rule has a pattern that applies to calls of `tool`.

        A pattern of paths for one tool that reads applies to all tools that read, and likewise for tools that
        edit. Otherwise a model could step around the rule by using another tool.
        """
        if self.pattern is None:
            return False
        traits = traits_of(tool)
        shares_paths = traits.effect in ("read", "edit") and traits_of(self.tool).effect == traits.effect
        return shares_paths or self.tool in ("*", tool, *traits.denied_with)

    def allows(self, command: SimpleCommand) -> bool:
        """Whether the rule, as an allow rule, matches a shell command's words as they are written."""
        words, open_ended = _command_pattern(self.pattern or "")
        return bool(words) and words == (command.texts[: len(words)] if open_ended else command.texts)

    def denies(self, command: SimpleCommand) -> bool:
        """Whether the rule, as a deny rule, could match a shell command once the shell has expanded it.

        A word that the shell expands could become anything, and any number of words.
        """
        words, open_ended = _command_pattern(self.pattern or "")
        if self.allows(command) or not (command.words and words):
            return self.allows(command)
        first = command.words[0]
        if first.expands and re.search(r"[$`{*?\[]", command.program):
            return True
        return words[0] in (first.text, command.program) and _could_be(
            command.words[1:], words[1:], open_ended
        )

    def allows_path(self, path: str, folder: Path) -> bool:
        return bool(_path_pattern(self.pattern or "", folder, widely=False).fullmatch(path))

    def denies_path(self, path: str, folder: Path) -> bool:
        return not self.pattern or bool(_path_pattern(self.pattern, folder, widely=True).fullmatch(path))

    def matches_host(self, host: str) -> bool:
        domain = (self.pattern or "").removeprefix("domain:").removeprefix("*.").lower()
        return f".{host.lower().rstrip('.')}".endswith(f".{domain}")

    def matches_name(self, name: str) -> bool:
        return (self.pattern or "").lower() == name.lower()


def split_rules(text: str) -> list[str]:
    """Split a text of permission rules at the commas and spaces that are outside the rules' brackets."""
    rules, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if depth <= 0 and (character == "," or character.isspace()):
            rules.append("")
        else:
            rules[-1] += character
    return list(filter(None, rules))


def rule_for(command: SimpleCommand) -> PermissionRule:
    """Return the allow rule to save for a command that is approved "always", such as `Bash(git commit *)`.

    If the first words do not clearly say what the command does, the rule matches only this exact command.
    """
    texts = command.texts
    arity = _ARITY.get(" ".join(texts[:2])) or _ARITY.get(texts[0], 1)
    prefix = texts[:arity]
    vague = prefix[-1].startswith("-") or any(word.expands for word in command.words[:arity])
    if command.assignments or len(texts) < arity or vague:
        return PermissionRule("Bash", shlex.join(texts))
    return PermissionRule("Bash", f"{shlex.join(prefix)} *")


def _could_be(given: list[ShellWord], wanted: tuple[str, ...], open_ended: bool) -> bool:
    """Whether a command's `given` arguments could match a deny rule's `wanted` words, once expanded.

    Options before a wanted word are skipped, with or without a value, so `git -C . push` matches `push`. With
    `open_ended`, more arguments may follow.
    """
    places = {0}  # These are the indexes in `given` at which the next wanted word could be.
    for word in wanted:
        for index, each in enumerate(given):
            if index in places and each.expands:
                return True
            if index in places and each.text.startswith("-"):
                places |= {index + 1, index + 2}
        places = {index + 1 for index in places if index < len(given) and given[index].text == word}
    return any(open_ended or all(each.expands for each in given[index:]) for index in places)


@functools.cache
def _command_pattern(pattern: str) -> tuple[tuple[str, ...], bool]:
    """Split a Bash pattern into its words, and whether it ends in `*`."""
    start = re.sub(r"[ :]?\*\Z", "", pattern)
    try:
        return tuple(shlex.split(start)), start != pattern
    except ValueError:
        return (pattern,), False


@functools.cache
def _path_pattern(pattern: str, folder: Path, widely: bool) -> re.Pattern[str]:
    """Compile a permission rule's glob into a regular expression for absolute paths.

    A pattern for a folder also covers what is in the folder. A bare name matches at any depth below `folder`.
    With `widely`, which is for deny rules, it matches anywhere at all.
    """
    if pattern.startswith(TOP_OF_CHECKOUT):
        pattern, folder = f"./{pattern.removeprefix(TOP_OF_CHECKOUT)}", checkout_root(folder)
    elif "/" not in pattern.rstrip("/"):
        pattern = f"/**/{pattern}" if widely else f"**/{pattern}"
    fixed, rest = split_glob(os.path.expanduser(pattern), whole=True)
    starts = {os.path.normpath(folder / fixed).rstrip("/"), os.path.realpath(folder / fixed).rstrip("/")}
    middle = glob_to_regex(f"/{rest.rstrip('/')}") if rest else ""
    below = "" if rest.endswith("*") and not widely else "(?:/.*)?"
    return re.compile(f"(?:{'|'.join(map(re.escape, starts))}){middle}{below}", re.S)
