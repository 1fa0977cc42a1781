"""Parses patches in the two forms that models write: a unified diff, and `*** Begin Patch`."""

import codecs
import os
import re
from dataclasses import dataclass, field, replace

from protocol.errors import GraithError

_QUOTED = r'"(?:[^"\\]|\\.)*"'


@dataclass
class Hunk:
    # Each line begins with its sign: a space, -, + or a backslash.
    lines: list[str] = field(default_factory=list)
    start: int | None = None  # This is the line index that the header states. Models often miscount.
    after: str = ""  # This is the text of a line that comes somewhere before the hunk.
    at_end: bool = False


@dataclass
class FilePatch:
    source: str  # This is empty if the patch creates the file.
    target: str  # This is empty if the patch deletes the file.
    hunks: list[Hunk] = field(default_factory=list)
    keeps_source: bool = False  # True if the file is copied, and not moved.
    executable: bool | None = None


def parse_patch(text: str) -> list[FilePatch]:
    lines = re.split(r"\r?\n", text.strip("\r\n"))
    enveloped = any(line.startswith("*** Begin Patch") for line in lines[:3])
    patches = _parse_begin_patch(lines) if enveloped else _parse_unified(lines)
    if not patches:
        raise GraithError("invalid", "the patch names no file", "begin each with --- OLD and +++ NEW")
    for patch in patches:
        idle = patch.source == patch.target and not patch.hunks and patch.executable is None
        if idle or not (patch.source or patch.target):
            raise GraithError("invalid", f"the patch has no hunk for {patch.source or 'a file'}")
        for hunk in patch.hunks:
            # Blank lines at the end only separate this hunk from the next.
            while hunk.lines and not hunk.lines[-1]:
                hunk.lines.pop()
            hunk.lines = [line or (" " if patch.source else "+") for line in hunk.lines]
    return patches


def _parse_begin_patch(lines: list[str]) -> list[FilePatch]:
    """Parse a patch in the `*** Begin Patch` form."""
    patches: list[FilePatch] = []
    for line in lines:
        if found := re.fullmatch(r"\*\*\* (Add|Update|Delete) File: (.+)", line.rstrip()):
            verb, name = found.groups()
            patches.append(FilePatch("" if verb == "Add" else name, "" if verb == "Delete" else name))
        elif line.startswith("*** End Patch"):
            break
        elif patches and line.startswith("*** Move to: "):
            patches[-1].target = line.removeprefix("*** Move to: ").strip()
        elif patches and patches[-1].hunks and line.startswith("*** End of File"):
            patches[-1].hunks[-1].at_end = True
        elif patches:
            _add_line(patches[-1], line)
    return patches


def _parse_unified(lines: list[str]) -> list[FilePatch]:
    patches: list[FilePatch] = []
    in_header = False  # This is true from git's `diff` line up to the first hunk.
    rows = iter(enumerate(lines))
    for index, line in rows:
        following, third = [*lines[index + 1 : index + 3], "", ""][:2]
        if line.startswith("diff --git "):
            patches.append(_from_git_header(line.removeprefix("diff --git ")))
            in_header = True
        elif line.startswith("--- ") and following.startswith("+++ ") and third.startswith("@@"):
            names = line[4:], next(rows)[1][4:]
            if not in_header:
                patches.append(_from_file_names(*names))
            elif patches[-1].source == patches[-1].target:
                patches[-1] = replace(_from_file_names(*names), executable=patches[-1].executable)
            in_header = False
        elif in_header and not line.startswith("@@"):
            _take_header(patches[-1], line)
        # This is the signature that `git format-patch` appends.
        elif line == "-- " and re.match(r"\d+\.\d+", following):
            break
        elif patches and not line.startswith(("diff ", "Index: ", "====", "```")):
            _add_line(patches[-1], line)
            in_header = False
    return patches


def _from_git_header(names: str) -> FilePatch:
    """Begin a file's patch from the names on a `diff --git` line.

    The two names are taken to be the same, until later header lines say that the file is moved or copied.
    """
    name = _unquoted(names[(len(names) + 1) // 2 :]).removeprefix("b/")
    return FilePatch(name, name)


def _take_header(patch: FilePatch, line: str) -> None:
    """Apply one of git's extended header lines, such as `rename from` or `new mode`, to the patch."""
    if found := re.fullmatch(r"(rename|copy) (from|to) (.+)", line):
        setattr(patch, "source" if found[2] == "from" else "target", _unquoted(found[3]))
        patch.keeps_source = found[1] == "copy"
    elif line.startswith(("Binary files", "GIT binary")) or line.endswith((" 120000", " 160000")):
        raise GraithError("invalid", f"{patch.target} is binary, a link or a submodule", "use Bash for it")
    elif line.startswith(("new file mode", "new mode")):
        patch.source = "" if line.startswith("new file") else patch.source
        patch.executable = line.endswith("755")
    elif line.startswith("deleted file"):
        patch.target = ""


def _from_file_names(old: str, new: str) -> FilePatch:
    """Begin a file's patch from the names on its `---` and `+++` lines.

    Different names do not mean a move: `diff -u a a.new` and `diff -u a.orig a` both change `a`.
    """
    names = [_unquoted(name.partition("\t")[0].strip()) for name in (old, new)]
    old, new = ("" if name == os.devnull else name for name in names)
    if old[:2] in ("a/", "") and new[:2] in ("b/", ""):
        old, new = old[2:], new[2:]
    if old and new and old != new and not (old.startswith(new) or new.startswith(old)):
        hint = "name the same file twice; to move one, use git's `rename from` and `rename to`"
        raise GraithError("invalid", f"the patch names both {old} and {new}", hint)
    shorter = min(old, new, key=len)
    return FilePatch(shorter, shorter) if shorter else FilePatch(old, new)


def _unquoted(name: str) -> str:
    quoted = re.fullmatch(_QUOTED, name)
    return (
        os.fsdecode(codecs.decode(name[1:-1].encode(), "unicode_escape").encode("latin-1"))
        if quoted
        else name
    )


def _add_line(patch: FilePatch, line: str) -> None:
    if numbered := re.match(r"@@ -(\d{1,9})(,0)?\b.*@@", line):
        patch.hunks.append(Hunk(start=int(numbered[1]) - (0 if numbered[2] else 1)))
    elif line.startswith("@@"):
        patch.hunks.append(Hunk(after=re.sub(r"^@@( \.\.\.)?|@@$", "", line.strip()).strip()))
    elif line[:1] in " -+\\":
        patch.hunks = patch.hunks or [Hunk()]
        patch.hunks[-1].lines.append(line)
    else:
        raise GraithError(
            "invalid", f"this line of the patch begins with none of space, - and +: {line[:200]}"
        )
