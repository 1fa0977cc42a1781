"""Recognises shell commands that only read, and only read what the file tools could read without approval."""

import glob
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from gr.agent.permissions.shell_parser import ShellLine, ShellWord, SimpleCommand
from gr.agent.workspace import AgentWorkspace, listed_files, real_path

# A glob, or a search of a folder, that covers more files than this is not taken to be read-only.
MAX_CHECKED_FILES = 30_000

# In these two tables, each program has a pattern for the arguments that would make it write, run a program,
# or read a file that it was not given.
_OPEN_NO_FILE = {
    **dict.fromkeys(["echo", "true", "false", "pwd", "basename", "dirname", "tr", "seq", "uname"], ""),
    "whoami": "",
    "which": "",
    "printf": r"-v.*",
    "date": r"(?!\+|-u$|-I|-R$).*",
}
_READERS = {
    **dict.fromkeys(["cat", "head", "tail", "nl", "tac", "rev", "cut", "comm", "cmp", "paste", "fold"], ""),
    **dict.fromkeys(["stat", "df", "realpath", "readlink", "column", "od", "uniq", "cd"], ""),
    **dict.fromkeys(["md5sum", "sha256sum"], r"-[^-]*c.*|--c.*"),
    "test": r"-[vR]",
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
    "jq": r".*(env|ENV|import|include).*|-[^-]*[fL].*|--from.*",
    "sed": r"-(?!n$).*",
    "git": r"--(ou|ext-d|op|no-in|no-exc|unt(?!racked-files)).*|-[^-]*O.*",
}
_GIT = re.compile(
    r"(--no-pager )?((status|log|diff|show|blame|grep|shortlog|describe|ls-files|ls-tree|cat-file|rev-parse"
    r"|rev-list|merge-base|stash show)( .*)?|branch( (-[arv]+|--all|--list|--show-current))*|remote( -v)?"
    r"|tag( -l)?|reflog|(stash|worktree) list|config --get user\.\w+)",
    re.S,
)
_SED_ADDRESS = r"(\d+|\$|/[^/\\\[\n]*/)"
_SED = re.compile(rf"({_SED_ADDRESS}(,{_SED_ADDRESS})?p(;|$))+")
# These options leave no doubt which argument is the pattern, since none of them takes a pattern or the next
# argument as its value.
_PLAIN_SEARCH_OPTION = {
    "grep": re.compile(r"-[rnilLwxFEPHhIovcsq]+|-[ABCm]\d+|--(include|exclude|exclude-dir|colou?r)=.*"),
    "rg": re.compile(r"-[nilwxFPHIovcsS]+|-[ABCm]\d+|-t\w+|--(type|color)=.*"),
}


@dataclass
class ReadOnlyChecker:
    workspace: AgentWorkspace
    conceals: Callable[[str], bool]

    def only_read(self, line: ShellLine) -> Iterator[bool]:
        """Yield, for each command of a shell line, whether it only reads what may be read without approval.

        The answers hold only if `line.is_plain`, which the caller must check.
        """
        # A `cd` may have failed, or been in a pipeline, so every earlier folder stays possible.
        folders = [self.workspace.folder]
        for command in line.commands:
            yield all(self._only_reads(command, line.inputs, folder) for folder in folders)
            if command.program == "cd" and len(command.words) == 2 and len(folders) < 16:
                folders += [folder / os.path.expanduser(command.words[1].text) for folder in folders]
            elif command.program in ("cd", "pushd", "popd"):
                folders.append(Path("/"))

    def _only_reads(self, command: SimpleCommand, inputs: list[ShellWord], folder: Path) -> bool:
        name = command.words[0].text
        if command.assignments or not self._is_known(name) or not self._may_read(folder):
            return False
        args, redirected = self._expanded(command.words[1:], folder), self._expanded(inputs, folder)
        if args is None or redirected is None or not self._may_read_all(redirected, folder):
            return False
        if name == "git" and args[:1] == ["-C"] and len(args) > 2:
            folder, args = folder / args[1], args[2:]
        if not (self._may_read(folder) and _arguments_are_safe(name, args)):
            return False
        return name in _OPEN_NO_FILE or (
            self._may_read_all(_without_text(name, args), folder) and self._may_search(name, args, folder)
        )

    def _is_known(self, name: str) -> bool:
        """Whether `name` is a program that is known to only read, such as `cat`.

        It is not if PATH finds it in the agent's working or added folders, where it could be anything.
        """
        known = name in _READERS or name in _OPEN_NO_FILE
        return known and not ((found := shutil.which(name)) and self.workspace.contains(Path(found)))

    def _expanded(self, words: list[ShellWord], folder: Path) -> list[str] | None:
        """Return the arguments as the shell would expand them, or None if that cannot be known.

        Globs have to be expanded, since a file named `-delete` would become an option.
        """
        args: list[str] = []
        for word in words:
            if not word.expands or word.text == "$?":
                args.append(word.text)
                continue
            pattern = os.path.expanduser(word.text)
            if not (word.is_glob and self.workspace.contains(folder / re.sub(r"[^/]*[*?].*", "", pattern))):
                return None
            args += list(islice(glob.iglob(pattern, root_dir=folder), MAX_CHECKED_FILES + 1)) or [pattern]
        return args if len(args) <= MAX_CHECKED_FILES else None

    def _may_read(self, path: Path) -> bool:
        if str(path) == os.devnull:
            return True
        return self.workspace.contains(path) and not (
            self.conceals(str(path)) or self.conceals(str(real_path(path)))
        )

    def _may_read_all(self, args: list[str], folder: Path) -> bool:
        return all(map(self._may_read, _named_paths(args, folder)))

    def _may_search(self, name: str, args: list[str], folder: Path) -> bool:
        """Whether every file that a command such as `grep -r` would search may be read without approval.

        This is true of a command that searches no folder, and false of one that covers too many files to
        check.
        """
        recursive = name == "grep" and any(re.match(r"-[^-]*[rd]|--(rec|dir)", arg) for arg in args)
        if not (recursive or name in ("rg", "diff") or (name == "git" and "grep" in args[:2])):
            return True
        operands = _search_operands(name, args)
        tops = [path for path in _named_paths(operands or args, folder) if path.is_dir()]
        if not operands and name != "diff":
            tops.append(folder)
        ignores = name == "git" or (name == "rg" and operands is not None)
        for top in tops:
            found = (os.path.join(top, each) for each in listed_files(top)) if ignores else _all_files(top)
            files = list(islice(found, MAX_CHECKED_FILES + 1))
            if len(files) > MAX_CHECKED_FILES or any(map(self.conceals, files)):
                return False
        return True


def _arguments_are_safe(name: str, args: list[str]) -> bool:
    operands = [arg for arg in args if arg == "-" or not arg.startswith("-")]
    unsafe = _READERS.get(name) or _OPEN_NO_FILE.get(name)
    if unsafe and any(re.fullmatch(unsafe, arg, re.S) for arg in args):
        return False
    match name:
        case "git":
            return bool(_GIT.fullmatch(" ".join(args)))
        case "sed":
            return bool(operands and _SED.fullmatch(operands[0]))
        case "uniq":  # uniq writes to its second operand.
            return len(operands) <= 1 and "--" not in args
        case "cd":
            return len(args) == 1 and not args[0].startswith("-") and not os.environ.get("CDPATH")
    return True


def _search_operands(name: str, args: list[str]) -> list[str] | None:
    """Return the paths that grep or rg would search, or None if the options leave that in doubt."""
    plain = _PLAIN_SEARCH_OPTION.get(name)
    if not plain or not all(plain.fullmatch(arg) for arg in args if arg.startswith("-")):
        return None
    return [arg for arg in args if not arg.startswith("-")][1:]


def _without_text(name: str, args: list[str]) -> list[str]:
    """Return a command's arguments that may be paths, without grep's or rg's pattern or cut's delimiter."""
    if name == "cut":
        return [arg for arg in args if not arg.startswith("-d")]
    operands = _search_operands(name, args)
    return args if operands is None else operands


def _named_paths(args: list[str], folder: Path) -> Iterator[Path]:
    """Yield the existing paths that the arguments name, also in `-fFILE`, `--file=FILE` and `REV:FILE`."""
    for arg in args:
        inner = [arg.partition(mark)[2] for mark in "=:" if mark in arg]
        attached = [arg[start:] for start in range(2, min(len(arg), 12))] if re.match("-[^-]", arg) else []
        yield from (
            folder / part for part in (arg, *inner, *attached) if part and os.path.lexists(folder / part)
        )


def _all_files(top: Path) -> Iterator[str]:
    for parent, folders, names in os.walk(real_path(top)):
        folders[:] = [name for name in folders if name != ".git"]
        yield from (os.path.join(parent, name) for name in names)
