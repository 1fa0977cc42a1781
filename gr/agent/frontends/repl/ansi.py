"""Adds ANSI colours to text and diffs. Control characters in the input are made harmless."""

import os
import re

from gr.agent.frontends.repl import theme
from protocol.text import inert_block

BOLD, DIM, RED, GREEN, YELLOW, CYAN = "1", "2", "31", "32", "33", "36"


def styled(text: str, style: str = "", indent: str = "") -> str:
    """Apply an SGR style and an indent to each line of the text. NO_COLOR turns colours off."""
    plain = not style or (os.environ.get("NO_COLOR") and style not in (BOLD, DIM))
    lines, style = inert_block(text).split("\n"), theme.sgr_code(style)
    return "\n".join(
        indent + (line if plain or not line else f"\x1b[{style}m{line}\x1b[0m") for line in lines
    )


def styled_diff(diff: str, indent: str = "  ", max_rows: int | None = None, show_name: bool = True) -> str:
    """Colour a unified diff and number its lines. Without `show_name`, a single file's name is left out."""
    rows, old, new, old_left, new_left = list[str](), 0, 0, 0, 0
    files, lines = 0, diff.removesuffix("\n").split("\n")
    for index, line in enumerate(lines):
        if old_left > 0 or new_left > 0:
            sign = line[:1]
            if sign != "\\":
                style = {"-": RED, "+": GREEN}.get(sign, "")
                number, text = old if sign == "-" else new, line.removesuffix("\r")
                rows.append(f"{styled(f'{number:4}', DIM)} {styled(text, style)}")
                old, old_left = (old, old_left) if sign == "+" else (old + 1, old_left - 1)
                new, new_left = (new, new_left) if sign == "-" else (new + 1, new_left - 1)
        elif hunk := re.match(r"@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", line):
            old, old_left, new, new_left = (int(number or 1) for number in hunk.groups())
            rows += [] if lines[index - 1].startswith("+++ ") else [styled("   ⋮", DIM)]
        elif line.startswith("+++ "):
            before, after, files = lines[index - 1][4:], line[4:], files + 1
            rows.append(styled(f"{before} (deleted)" if after == "/dev/null" else after, BOLD))
        elif line and not line.startswith(("--- ", "diff ", "index ", "\\")):
            rows.append(styled(line, DIM))
    if files == 1 and not show_name and "+++ /dev/null" not in lines[:2]:
        del rows[0]
    if max_rows and len(rows) > max_rows + 1:
        rows[max_rows:] = [styled(f"     … {len(rows) - max_rows} more lines", DIM)]
    return "\n".join(indent + row for row in rows)
