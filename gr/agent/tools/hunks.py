"""Applies a patch's hunks to a text. A hunk that fits nowhere, or whose place is ambiguous, is an error."""

import re

from gr.agent.tools.patches import FilePatch, Hunk
from protocol.errors import GraithError


def patched(text: str, patch: FilePatch, newline: str) -> str:
    """Return the text with the patch applied. Unchanged lines keep their own line endings."""
    ends_open = bool(text) and not text.endswith("\n")
    lines = re.findall(r".*\n", text + newline if ends_open else text)
    done, position, floor = list[str](), 0, 0
    for number, hunk in enumerate(patch.hunks, 1):
        if (start := _locate(lines, hunk, max(position, floor))) is None:
            cause = (
                f"nothing was changed; hunk {number} does not fit {patch.source or patch.target} in one place"
            )
            raise GraithError("not_found", cause, "read the file again, and give exact context")
        # An empty hunk only narrows the search for the next, as a class does for its method.
        if not hunk.lines:
            floor = start
            continue
        done += lines[position:start]
        position, last_sign = start, ""
        for sign, line in ((each[0], each[1:]) for each in hunk.lines):
            if sign == "\\":  # This is "No newline at end of file", and refers to the line before.
                ends_open = last_sign != "-"
            elif sign == "+":
                done.append(line + newline)
            elif sign == " ":
                done.append(lines[position])
            position, last_sign = position + (sign in " -"), sign
    text = "".join(done + lines[position:])
    return text.removesuffix("\n").removesuffix("\r") if ends_open else text


def _locate(lines: list[str], hunk: Hunk, floor: int) -> int | None:
    """Return the index in `lines`, from `floor` on, at which a patch's hunk applies.

    Return None if it fits nowhere, or fits in several places and its header does not say which.
    """
    anchor = _anchor(lines, hunk.after, floor) if hunk.after else floor
    old = [line[1:] for line in hunk.lines if line[0] in " -"]
    if anchor is None:
        return None
    if not old:
        unplaced = anchor + 1 if hunk.after else len(lines) if hunk.lines else floor
        return min(max(unplaced if hunk.start is None else hunk.start, floor), len(lines))
    last = len(lines) - len(old)
    starts = range(max(anchor, last) if hunk.at_end else anchor, last + 1)
    for ends in "\r\n", None:  # The second pass ignores trailing spaces, which models drop.
        bare, wanted = ([line.rstrip(ends) for line in side] for side in (lines, old))
        if fits := [
            start for start in starts if bare[start] == wanted[0] and bare[start : start + len(old)] == wanted
        ]:
            break
    if fits and (stated := hunk.start) is not None:
        return min(fits, key=lambda start: abs(start - stated))
    return fits[0] if len(fits) == 1 or (fits and hunk.after) else None


def _anchor(lines: list[str], text: str, floor: int) -> int | None:
    """Return the index of the first line from `floor` on that equals `text`, apart from surrounding spaces.

    Failing that, return the index of the first line that contains `text` as whole words, or None.
    """
    for pattern in rf"^\s*{re.escape(text)}\s*$", rf"(?<!\w){re.escape(text)}(?!(?<=\w)\w)":
        found = (index for index in range(floor, len(lines)) if re.search(pattern, lines[index]))
        if (index := next(found, None)) is not None:
            return index
    return None
