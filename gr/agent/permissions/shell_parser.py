"""Parses a shell line into its commands, so that permission rules can be matched against each one.

A line is marked `opaque` if its text does not show all that it runs, as with `$(...)`, `sudo`, or any syntax
that this module does not know.
"""

import contextlib
import functools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import NamedTuple

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

_JOINERS = {"program", "list", "pipeline", "redirected_statement"}
_OPERATORS = {";", "&&", "||", "|", "|&", "&", "comment"}
_PIECES = {"word", "number", "raw_string", "string", "simple_expansion", "expansion", "brace_expression"}
_VARIABLE = r"\$(?:\w+|\{\w+\}|[?$#@*!-])"
_PLAIN_IN_QUOTES = re.compile(rf'"(?:[^"\\$`]|\\.|{_VARIABLE}|\$(?=[ "/|)]))*"', re.S)
_PLAIN_BARE = re.compile(rf"(?:[^\s\\$`'\"()<>|&;]|\\[^\n]|{_VARIABLE})+")
_BLANKS = re.compile(rb"(?:[ \t]|\\\n)*[ \t](?:[ \t]|\\\n)*")
# The tree-sitter grammar skips this whitespace, and bash does not.
_ODD_SPACE = re.compile(r"[\r\f\v\0]|(?<![\w./-])\\[ \t]|[^ \t]\\\n")
_NO_FILE = re.compile(r"\d?(?:>>?|&>>?) ?/dev/null|\d?>&[\d-]")

_SHELLS = re.compile(r"(?:ba|z|da|k|c|tc|fi|a)?sh")
_RUNNERS = {
    *("eval", "exec", "source", ".", "xargs", "sudo", "doas", "su", "env", "command", "builtin", "nohup"),
    *(
        "nice",
        "time",
        "timeout",
        "watch",
        "parallel",
        "export",
        "setsid",
        "stdbuf",
        "trap",
        "alias",
        "coproc",
    ),
}
_INLINE_CODE = {
    _SHELLS: r"-[a-zA-Z]*c.*",
    re.compile(r"python[\d.]*"): r"-[a-zA-Z]*c.*",
    re.compile(
        r"node|bun|deno|perl|ruby|php|lua|Rscript|osascript"
    ): r"-[a-zA-Z]*[eEpr].*|--(eval|print).*|eval",
    re.compile("find"): r"-(exec|ok)(dir)?",
}
_MAX_DEPTH = 4
_MAX_WRAPPED_WORDS = 12


class ShellWord(NamedTuple):
    text: str  # The quotes have been removed.
    expands: bool = False  # The shell would put something else in its place.
    is_glob: bool = False  # The expansion is only a glob, which uses nothing but *, ? and ~.


@dataclass
class SimpleCommand:
    words: list[ShellWord]
    assignments: list[ShellWord] = field(default_factory=list)

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(word.text for word in self.assignments + self.words)

    @property
    def program(self) -> str:
        return os.path.basename(self.words[0].text) if self.words else ""

    @property
    def runs_others(self) -> bool:
        """Whether the command may run other commands or inline code, as `sudo` and `python -c` do."""
        if not self.words or self.words[0].expands or self.program in _RUNNERS:
            return True
        flags = [flag for program, flag in _INLINE_CODE.items() if program.fullmatch(self.program)]
        own = takewhile(lambda word: word.text != "-m" or "python" not in self.program, self.words[1:])
        return any(re.fullmatch(flag, word.text, re.S) for word in own for flag in flags)


@dataclass
class ShellLine:
    text: str
    # For an opaque line, these are all that could be found.
    commands: list[SimpleCommand] = field(default_factory=list)
    inputs: list[ShellWord] = field(default_factory=list)  # These are the files that `<` reads.
    # These are the files that `>` writes, except for /dev/null.
    outputs: list[ShellWord] = field(default_factory=list)
    opaque: bool = False  # True if the text does not show all that the line runs.

    @property
    def is_plain(self) -> bool:
        """Whether all the line's commands are known, and no output is redirected to a file."""
        return bool(self.commands) and not (self.opaque or self.outputs)


@functools.cache
def _parser() -> Parser:
    return Parser(Language(tree_sitter_bash.language()))


def parse_shell(text: str, depth: int = 0) -> ShellLine:
    source = text.encode(errors="replace")
    root = _parser().parse(source).root_node
    line = ShellLine(text, opaque=True)
    with contextlib.suppress(RecursionError):
        rest = source[: root.start_byte] + source[root.end_byte :]
        odd = root.has_error or rest.strip(b" \t\n") or _ODD_SPACE.search(text)
        line.opaque = bool(odd) or not _is_plain(root, source)
    for node in _descendants(root):
        if node.type == "command":
            line.commands.append(_command(node))
        elif node.type == "file_redirect" and not _NO_FILE.fullmatch(_text(node)):
            targets = line.inputs if "<" in (child.type for child in node.children) else line.outputs
            words = [*map(_word, node.children_by_field_name("destination"))]
            targets += words[:1]
            # The grammar takes the arguments that follow a redirect for more of its targets.
            for command in line.commands[-1:]:
                command.words += words[1:]
    for command in [each for each in line.commands if each.runs_others]:
        line.opaque = True
        line.commands += _wrapped(command, depth)
    return line


def _wrapped(command: SimpleCommand, depth: int) -> Iterator[SimpleCommand]:
    """Yield guesses at what a command such as `sudo` or `sh -c` runs, for deny rules to match.

    The guesses are the command from its second word on, from its third, and so on, and the commands in any
    argument that has a space and so may be a script.
    """
    for start, word in enumerate(command.words[1 : 1 + _MAX_WRAPPED_WORDS], 1):
        if not word.expands:
            yield SimpleCommand(command.words[start:])
        if " " in word.text and depth < _MAX_DEPTH:
            yield from parse_shell(word.text, depth + 1).commands


def _descendants(node: Node) -> Iterator[Node]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += reversed(node.children)


def _is_plain(node: Node, source: bytes) -> bool:
    """Whether a node of a shell line's syntax tree uses only syntax that bash is sure to read the same way.

    The tree-sitter grammar is not bash's own, so the text between its tokens is checked too.
    """
    children = node.children
    gaps = [source[left.end_byte : right.start_byte] for left, right in pairwise(children)]
    if node.type in _JOINERS or node.type == "command":
        fits: object
        for gap, (left, right) in zip(gaps, pairwise(children), strict=True):
            if right.type == "file_redirect":
                fits = _BLANKS.fullmatch(gap) or not (
                    gap or _text(right)[0].isdigit() or _text(left)[-1] in "}"
                )
            elif node.type == "command":
                fits = _BLANKS.fullmatch(gap)
            elif right.type == "comment":
                fits = gap and not gap.strip(b" \t\n")
            elif node.type == "program" and (
                left.type == "comment" or _OPERATORS.isdisjoint([left.type, right.type])
            ):
                fits = b"\n" in gap and not gap.strip(b" \t\n")
            else:
                fits = not gap.replace(b" \\\n", b"").strip(b" \t\n")
            if not fits:
                return False
        return all(child.type in _OPERATORS or _is_plain(child, source) for child in children)
    if node.type == "file_redirect":
        targets = node.children_by_field_name("destination")
        simple = re.fullmatch(
            r"\d?(?:<|>>?|>\||&>>?|>&)[ \t]*", _text(node).removesuffix(_text(children[-1]))
        )
        return bool(_NO_FILE.fullmatch(_text(node)) or (simple and targets and _is_plain(targets[0], source)))
    if node.type == "variable_assignment":
        named = (
            node.parent
            and node.parent.type == "command"
            and re.match(r"[A-Za-z_]\w*=", _text(node), re.ASCII)
        )
        return bool(named) and not any(gaps) and all(_is_plain(child, source) for child in children[2:])
    if node.type in ("command_name", "concatenation"):
        return not any(gaps) and all(_is_plain(child, source) for child in children)
    if node.type == "raw_string":
        return True
    plain = _PLAIN_IN_QUOTES if node.type == "string" else _PLAIN_BARE
    return node.type in _PIECES and bool(plain.fullmatch(_text(node)))


def _command(node: Node) -> SimpleCommand:
    words = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
    assignments = [child for child in node.children if child.type == "variable_assignment"]
    return SimpleCommand([*map(_word, words)], [*map(_word, assignments)])


def _word(node: Node) -> ShellWord:
    source = _text(node)
    text = bare = quoted = ""
    for single, double, escaped, other in re.findall(
        r"""'([^']*)'|"((?:[^"\\]|\\.)*)"|\\(.)|(.)""", source, re.S
    ):
        text += single + re.sub(r'\\([$`"\\])|\\\n', r"\1", double) + escaped.strip("\n") + other
        bare += other
        quoted += re.sub(r"\\.", "", double, flags=re.S)
    substitutes = bool(re.search(r"[$`{\[]|[=:]~", bare) or re.search(r"`|\$[^ /|)]", quoted))
    wild = bool(re.search(r"[*?]|^~", bare))
    return ShellWord(text, substitutes or wild, is_glob=wild and not substitutes and text == source)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
