"""Rules such as `Bash(git status *)`, `Edit(src/**)` and `WebFetch(domain:example.com)`."""

import functools
import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from gr.agent.permissions.shell import Command
from protocol.errors import GraithError

# A rule about paths holds for each tool of its family, or a model could step around it.
FAMILIES = {"Read", "Glob", "Grep"}, {"Edit", "Write", "BatchEdit", "ApplyPatch", "NotebookEdit"}

# How many words say what a command does. For any other, it is the first.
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
class Rule:
    tool: str
    pattern: str | None = None

    @classmethod
    def parse(cls, spec: str) -> "Rule":
        if not (found := re.fullmatch(r"([\w*-]+)(?:\((.+)\))?", spec.strip(), re.S)):
            hint = "write Tool or Tool(pattern), such as Bash(git status *)"
            raise GraithError("invalid", f"{spec[:200]!r} is not a permission rule", hint)
        return cls(found[1], None if found[2] == "*" and found[1] == "Bash" else found[2])

    def __str__(self) -> str:
        return self.tool if self.pattern is None else f"{self.tool}({self.pattern})"

    def covers_all_of(self, tool: str) -> bool:
        server = self.tool.startswith("mcp__") and tool.startswith(self.tool.removesuffix("__*") + "__")
        return self.pattern is None and (self.tool in ("*", tool) or server)

    def narrows(self, tool: str) -> bool:
        """Whether it has a pattern for that tool."""
        kin = self.tool in ("*", tool) or any({self.tool, tool} <= family for family in FAMILIES)
        return self.pattern is not None and kin

    def allows(self, command: Command) -> bool:
        words, open_ended = _command_pattern(self.pattern or "")
        return bool(words) and words == (command.texts[: len(words)] if open_ended else command.texts)

    def denies(self, command: Command) -> bool:
        """A word that the shell expands could become anything, and any number of words."""
        words, open_ended = _command_pattern(self.pattern or "")
        for index, word in enumerate(command.words):
            if word.expands:
                return index > 0 or not word.is_glob or "/" not in word.text
            if index == len(words):
                return open_ended
            if words[index] not in (word.text, command.program if index == 0 else None):
                return self.allows(command)
        return len(words) == len(command.words)

    def matches_path(self, path: str, folder: Path) -> bool:
        return bool(_path_pattern(self.pattern or "", folder).fullmatch(path))

    def matches_host(self, host: str) -> bool:
        domain = (self.pattern or "").removeprefix("domain:").removeprefix("*.").lower()
        return f".{host.lower().rstrip('.')}".endswith(f".{domain}")


def split_rules(text: str) -> list[str]:
    """Commas and spaces part rules, except inside their brackets."""
    rules, depth = [""], 0
    for character in text:
        depth += (character == "(") - (character == ")")
        if depth <= 0 and (character == "," or character.isspace()):
            rules.append("")
        else:
            rules[-1] += character
    return list(filter(None, rules))


def rule_for(command: Command) -> Rule:
    """What "always" saves: the words that say what it does, and then anything."""
    texts = command.texts
    arity = _ARITY.get(" ".join(texts[:2])) or _ARITY.get(texts[0], 1)
    prefix = texts[:arity]
    vague = prefix[-1].startswith("-") or any(word.expands for word in command.words[:arity])
    if command.assignments or len(texts) < arity or vague:
        return Rule("Bash", shlex.join(texts))
    return Rule("Bash", f"{shlex.join(prefix)} *")


@functools.cache
def _command_pattern(pattern: str) -> tuple[tuple[str, ...], bool]:
    open_ended = pattern.endswith((" *", ":*"))
    try:
        return tuple(shlex.split(pattern[:-2] if open_ended else pattern)), open_ended
    except ValueError:
        return (pattern,), False


def glob_to_regex(glob: str) -> str:
    """`*` and `?` stay within a name, `**` crosses folders, and `{a,b}` is either."""
    wild = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}

    def translate(piece: str) -> str:
        if len(piece) > 1 and piece.startswith("{"):
            return f"(?:{'|'.join(map(glob_to_regex, piece[1:-1].split(',')))})"
        if re.fullmatch(r"\[!?[\w.-]+\]", piece):  # Or the name itself, as web frameworks have `[id].tsx`.
            ranges = re.findall(r"(.)(?:-(.))?", piece[1:-1].lstrip("!"))
            members = "".join(
                f"{re.escape(a)}-{re.escape(b)}" if a < b else re.escape(a + b) for a, b in ranges
            )
            return f"(?:[{'^/' * (piece[1] == '!')}{members}]|{re.escape(piece)})"
        return wild.get(piece) or re.escape(piece)

    return "".join(map(translate, re.findall(r"\*\*/|/\*\*$|\*\*|\{[^{}]*\}|\[!?[\w.-]+\]|.", glob, re.S)))


@functools.cache
def _path_pattern(pattern: str, folder: Path) -> re.Pattern[str]:
    """A bare name matches at any depth, and a folder covers what is in it."""
    pattern = os.path.expanduser(pattern if "/" in pattern.rstrip("/") else f"**/{pattern}")
    fixed = re.sub(r"[^/]*[*?{\[].*", "", pattern, flags=re.S)
    starts = {os.path.normpath(folder / fixed).rstrip("/"), os.path.realpath(folder / fixed).rstrip("/")}
    rest = pattern[len(fixed) :].rstrip("/")
    start = "|".join(map(re.escape, starts))
    return re.compile(f"(?:{start}){glob_to_regex('/' + rest) if rest else ''}(?:/.*)?", re.S)
