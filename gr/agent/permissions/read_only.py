"""Knows the shell commands that only read, and only what the file tools could read unasked."""

import glob
import os
import re
import shutil
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from gr.agent.permissions.shell import Command, Line, Word
from gr.agent.workspace import Workspace, files_below

MOST_FILES = 20_000  # That are checked for a glob, or for a search of a whole folder.

_OPEN_NO_FILE = {
    "echo",
    "true",
    "false",
    "pwd",
    "basename",
    "dirname",
    "tr",
    "seq",
    "uname",
    "whoami",
    "which",
}
# With the arguments that would make each write, run a program, or read what it was not given.
_READERS = {
    **dict.fromkeys(["cat", "head", "tail", "nl", "tac", "rev", "cut", "comm", "cmp", "paste", "fold"], ""),
    **dict.fromkeys(["stat", "df", "realpath", "readlink", "column", "od", "sha256sum", "uniq", "cd"], ""),
    "ls": r"-[^-]*L.*|--der.*",
    "wc": r"--f.*",
    "du": r"--f.*|--der.*|-[^-]*L.*",
    "file": r"-[^-]*[Cfmz].*|--.*",
    "sort": r"-[^-]*[oT].*|--(o|co|fi|t).*",
    "diff": r"-[^-]*[lr].*|--(r|pa).*",
    "tree": r"-[^-]*[oRl].*|--from.*",
    "grep": r"-[^-]*R.*|--der.*",
    "rg": r"-[^-]*[zL].*|--(pre|hostname|search-zip|follow).*",
    "find": r"-(delete|exec.*|ok.*|fprint.*|fls|L|follow|files0-from)",
    "jq": r"(?s).*(env|ENV|import|include).*|-[^-]*[fL].*|--from.*",
    "sed": r"-(?!n$).*",
    "git": r"--(ou|ext-d|op|no-in|unt|no-exc).*|-[^-]*O.*",
}
_GIT = re.compile(
    r"(--no-pager )?((status|log|diff|show|blame|grep|shortlog|describe|ls-files|ls-tree|cat-file|rev-parse"
    r"|rev-list|merge-base)( .*)?|branch( (-[arv]+|--all|--list|--show-current))*|remote( -v)?|tag( -l)?"
    r"|(stash|worktree) list|config --get user\.\w+)",
    re.S,
)
_SED = re.compile(r"(\d+|\$)(,(\d+|\$))?p")


def read_only_commands(line: Line, workspace: Workspace, readable: Callable[[Path], bool]) -> Iterator[bool]:
    """For each command of a plain line."""
    folders = [workspace.folder]  # A `cd` may have failed, or been in a pipeline, so each stays possible.
    for command in line.commands:
        yield all(_only_reads(command, line.inputs, folder, workspace, readable) for folder in folders)
        if command.program == "cd" and len(command.words) == 2 and len(folders) < 16:
            folders += [folder / os.path.expanduser(command.words[1].text) for folder in folders]
        elif command.program in ("cd", "pushd", "popd"):
            folders.append(Path("/"))


def _only_reads(
    command: Command, inputs: list[Word], folder: Path, workspace: Workspace, readable: Callable[[Path], bool]
) -> bool:
    name, words = command.words[0].text, command.words[1:]
    if command.assignments or (name not in _READERS and name not in _OPEN_NO_FILE) or not readable(folder):
        return False
    if any(word.expands and not word.is_glob for word in words + inputs):
        return False
    if name != "cd" and workspace.holds(Path(shutil.which(name) or "/")):
        return False  # The repository has put a program of that name on the PATH.
    # Expanded here, since a file that is named `-delete` would become an option.
    args = [arg for word in words for arg in _expanded(word, folder)]
    named = [arg for word in inputs for arg in _expanded(word, folder)]
    if name in _READERS:
        if len(args) > MOST_FILES or not _arguments_are_safe(name, args):
            return False
        named += args
    paths = [
        folder / part for arg in named for part in _possible_paths(arg) if os.path.lexists(folder / part)
    ]
    if name in ("rg", "diff") or (
        name == "grep" and any(re.match(r"-[^-]*[rd]|--(rec|dir)", a) for a in args)
    ):
        operands = [arg for arg in args if not arg.startswith("-")]
        has_target = len(operands) > 1 and os.path.lexists(folder / operands[-1]) and operands[-1] == args[-1]
        for top in [path for path in paths if path.is_dir()] + (
            [] if has_target or name == "diff" else [folder]
        ):
            paths += map(Path, islice(files_below(top), MOST_FILES + 1)) if readable(top) else ()
    return len(paths) <= MOST_FILES and all(map(readable, paths))


def _arguments_are_safe(name: str, args: list[str]) -> bool:
    operands = [arg for arg in args if arg == "-" or not arg.startswith("-")]
    if _READERS[name] and any(re.fullmatch(_READERS[name], arg) for arg in args):
        return False
    match name:
        case "git":
            return bool(_GIT.fullmatch(" ".join(args)))
        case "sed":
            return bool(operands and _SED.fullmatch(operands[0]))
        case "uniq":  # It writes to its second operand.
            return len(operands) <= 1 and "--" not in args
        case "cd":
            return len(args) == 1 and not args[0].startswith("-") and not os.environ.get("CDPATH")
    return True


def _expanded(word: Word, folder: Path) -> list[str]:
    if not word.is_glob:
        return [word.text]
    pattern = os.path.expanduser(word.text)
    return list(islice(glob.iglob(pattern, root_dir=folder), MOST_FILES + 1)) or [pattern]


def _possible_paths(arg: str) -> list[str]:
    """Also those in `-fFILE`, `--file=FILE` and git's `REVISION:FILE`."""
    inner = [arg.partition(mark)[2] for mark in "=:" if mark in arg]
    attached = [arg[start:] for start in range(2, min(len(arg), 12))] if re.match("-[^-]", arg) else []
    return [part for part in (arg, *inner, *attached) if part and "\0" not in part]
