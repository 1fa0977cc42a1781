"""The colour themes. The default uses the terminal's own colours, and `dark` and `light` replace them."""

import re
from typing import NamedTuple

from protocol.config.schema import Theme


class Palette(NamedTuple):
    colours: dict[str, str]  # These replace the terminal's colours of the same names.
    code: str  # This names rich's theme for highlighting code.


PALETTES: dict[Theme, Palette] = {
    "terminal": Palette({}, "ansi_dark"),
    "dark": Palette(
        {"red": "ff5f5f", "green": "87d787", "yellow": "ffd75f", "cyan": "5fd7ff"}, "github-dark"
    ),
    "light": Palette({"red": "af0000", "green": "005f00", "yellow": "875f00", "cyan": "005faf"}, "xcode"),
}
_NAMES = {"31": "red", "32": "green", "33": "yellow", "36": "cyan"}
# These are the channel levels of the 256-colour palette, which every terminal has.
_LEVELS = "00", "5f", "87", "af", "d7", "ff"

palette = PALETTES["terminal"]


def use(theme: Theme) -> None:
    global palette
    palette = PALETTES[theme]


def sgr_code(code: str) -> str:
    """Return the SGR code that draws a basic colour, such as "31" for red, in the current theme."""
    if not (colour := palette.colours.get(_NAMES.get(code, ""))):
        return code
    red, green, blue = (_LEVELS.index(colour[start : start + 2]) for start in (0, 2, 4))
    return f"38;5;{16 + 36 * red + 6 * green + blue}"


def toolkit_style(style: str) -> str:
    """Translate the ANSI colour names in a prompt_toolkit style into the current theme's colours."""
    return re.sub(
        r"ansi(\w+)", lambda x: f"#{palette.colours[x[1]]}" if x[1] in palette.colours else x[0], style
    )
