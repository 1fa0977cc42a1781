"""Reads patches in the two forms that models write, and applies their hunks."""

import re
from dataclasses import dataclass, field

from protocol.errors import GraithError

_GIT_HEADERS = "diff ", "index ", "new file", "deleted file", "similarity ", "old mode", "new mode", "```"


@dataclass
class Hunk:
    lines: list[str] = field(default_factory=list)  # Each with its sign.
    start: int | None = None  # Where its header says that it is. Models often miscount.
    after: str = ""  # A line that comes before it.


@dataclass
class FilePatch:
    source: str  # Empty for a new file.
    target: str  # Empty for one to delete.
    hunks: list[Hunk] = field(default_factory=list)


def parse_patch(text: str) -> list[FilePatch]:
    lines = re.split(r"\r?\n", text.strip("\r\n"))
    enveloped = any(line.startswith("*** Begin Patch") for line in lines[:3])
    patches = _enveloped(lines) if enveloped else _unified(lines)
    if not patches:
        raise GraithError("invalid", "the patch names no file", "begin each with --- OLD and +++ NEW")
    for patch in patches:
        if not (patch.source or patch.target) or (patch.source == patch.target and not patch.hunks):
            raise GraithError("invalid", f"the patch has no hunk for {patch.source or 'a file'}")
    return patches


def _enveloped(lines: list[str]) -> list[FilePatch]:
    patches: list[FilePatch] = []
    for line in lines:
        if found := re.fullmatch(r"\*\*\* (Add|Update|Delete) File: (.+)", line.rstrip()):
            patches.append(FilePatch(found[2] * (found[1] != "Add"), found[2] * (found[1] != "Delete")))
        elif patches and line.startswith("*** Move to: "):
            patches[-1].target = line.removeprefix("*** Move to: ").strip()
        elif patches and not line.startswith(("*** End", "```")):
            _add_line(patches[-1], line)
    return patches


def _unified(lines: list[str]) -> list[FilePatch]:
    patches: list[FilePatch] = []
    index = 0
    while index < len(lines):
        line, following, third = [*lines[index : index + 3], "", ""][:3]
        if line.startswith("rename from ") and following.startswith("rename to "):
            if not any(each.startswith("--- ") for each in lines[index + 2 : index + 4]):
                patches.append(
                    FilePatch(line.removeprefix("rename from "), following.removeprefix("rename to "))
                )
            index += 1
        elif line.startswith("--- ") and following.startswith("+++ ") and third.startswith("@@"):
            old, new = (
                name[4:].partition("\t")[0].strip().replace("/dev/null", "") for name in (line, following)
            )
            prefixed = old[:2] in ("a/", "") and new[:2] in ("b/", "")
            patches.append(FilePatch(old[2:], new[2:]) if prefixed else FilePatch(old, new))
            index += 1
        elif patches and not line.startswith(_GIT_HEADERS):
            _add_line(patches[-1], line)
        index += 1
    return patches


def _add_line(patch: FilePatch, line: str) -> None:
    if numbered := re.match(r"@@ -(\d{1,9})(,0)?\b.*@@", line):
        patch.hunks.append(Hunk(start=int(numbered[1]) - (not numbered[2])))
    elif line.startswith("@@"):
        patch.hunks.append(Hunk(after=line.strip("@ ")))
    elif line[:1] in " -+\\":
        patch.hunks = patch.hunks or [Hunk()]
        patch.hunks[-1].lines.append(line or " ")
    else:
        raise GraithError(
            "invalid", f"this line of the patch begins with none of space, - and +: {line[:200]}"
        )


def patched(text: str, patch: FilePatch, newline: str) -> str:
    """Lines that it does not change keep their own ends."""
    lines = re.findall(r".*\n|.+", text)
    ends_open = bool(text) and not text.endswith("\n")
    lines[-1:] = [line + newline * ends_open for line in lines[-1:]]
    bare, done, position = [line.removesuffix("\n").removesuffix("\r") for line in lines], list[str](), 0
    for number, hunk in enumerate(patch.hunks, 1):
        if (start := _locate(bare, hunk, position)) is None:
            cause = (
                f"nothing was changed; hunk {number} does not fit {patch.source or patch.target} in one place"
            )
            raise GraithError("not_found", cause, "read the file again, and give exact context")
        done += lines[position:start]
        position, last_sign = start, ""
        for line in hunk.lines:
            if line[0] == "\\":  # "No newline at end of file", of the line before.
                ends_open = last_sign != "-"
            elif line[0] == "+":
                done.append(line[1:] + newline)
            else:
                done += [lines[position]] * (line[0] == " ")
                position += 1
            last_sign = line[0]
    text = "".join(done + lines[position:])
    return text.removesuffix("\n").removesuffix("\r") if ends_open else text


def _locate(lines: list[str], hunk: Hunk, floor: int) -> int | None:
    old = [line[1:] for line in hunk.lines if line[0] in " -"]
    anchors = (index for index in range(floor, len(lines)) if hunk.after and hunk.after in lines[index])
    anchor = next(anchors, None)
    if not old:
        place = hunk.start if hunk.start is not None else len(lines) if anchor is None else anchor + 1
        return min(max(place, floor), len(lines))
    starts = range(floor if anchor is None else anchor, len(lines) - len(old) + 1)
    fits = [start for start in starts if lines[start] == old[0] and lines[start : start + len(old)] == old]
    if fits and (stated := hunk.start) is not None:
        return min(fits, key=lambda start: abs(start - stated))
    return fits[0] if len(fits) == 1 or (fits and anchor is not None) else None
