"""Colours. The terminal's own suit its background; the others are for a terminal whose own do not."""

import re
from typing import NamedTuple

from protocol.config.schema import Theme


class Palette(NamedTuple):
    colours: dict[str, str]  # In place of the terminal's, by name.
    code: str  # rich's theme for it.


PALETTES: dict[Theme, Palette] = {
    "terminal": Palette({}, "ansi_dark"),
    "dark": Palette(
        {"red": "ff5f5f", "green": "87d787", "yellow": "ffd75f", "cyan": "5fd7ff"}, "github-dark"
    ),
    "light": Palette({"red": "af0000", "green": "005f00", "yellow": "875f00", "cyan": "005faf"}, "xcode"),
}
_NAMES = {"31": "red", "32": "green", "33": "yellow", "36": "cyan"}
_LEVELS = "00", "5f", "87", "af", "d7", "ff"  # Of the 256 colours, which every terminal has.

palette = PALETTES["terminal"]


def use(theme: Theme) -> None:
    global palette
    palette = PALETTES[theme]


def sgr_code(code: str) -> str:
    if not (colour := palette.colours.get(_NAMES.get(code, ""))):
        return code
    red, green, blue = (_LEVELS.index(colour[start : start + 2]) for start in (0, 2, 4))
    return f"38;5;{16 + 36 * red + 6 * green + blue}"


def toolkit_style(style: str) -> str:
    return re.sub(
        r"ansi(\w+)", lambda x: f"#{palette.colours[x[1]]}" if x[1] in palette.colours else x[0], style
    )
