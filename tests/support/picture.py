"""Draws the screen of a test's terminal as an image. It needs the DejaVu fonts."""

from PIL import Image, ImageDraw, ImageFont
from rich.style import Style
from rich.terminal_theme import TerminalTheme
from rich.text import Text


def _theme(colors):
    background, foreground, *palette = (tuple(bytes.fromhex(color)) for color in colors.split())
    return TerminalTheme(background, foreground, palette[:8], palette[8:])


DARK = _theme(
    "16181d d7dae0 000000 e06c75 98c379 e5c07b 61afef c678dd 56b6c2 d7dae0"
    " 6b7280 ff7b86 b1e18b efd074 67cdff e48bff 63d4e0 ffffff"
)
LIGHT = _theme(
    "ffffff 1c1c1c 000000 cd3131 107c10 949800 0451a5 bc05bc 0598bc bbbbbb"
    " 666666 cd3131 14ce14 f5f543 0451a5 bc05bc 0598bc ffffff"
)
SIZE, WIDTH, HEIGHT, MARGIN = 15, 9, 18, 10


def draw(terminal, theme=DARK):
    rows = terminal.look(lambda screen: [screen.row(y)[0] for y in range(screen.size.rows)])
    fonts = [ImageFont.truetype(f"DejaVuSansMono{face}.ttf", SIZE) for face in ("", "-Bold")]
    size = len(rows[0]) * WIDTH + 2 * MARGIN, len(rows) * HEIGHT + 2 * MARGIN
    image = Image.new("RGB", size, theme.background_color)
    canvas = ImageDraw.Draw(image)
    for y, cells in enumerate(rows):
        for x, cell in enumerate(cells):
            spans = Text.from_ansi(f"\x1b[{cell.sgr}mx").spans
            style = spans[0].style if spans else Style()
            foreground = style.color.get_truecolor(theme) if style.color else theme.foreground_color
            background = (
                style.bgcolor.get_truecolor(theme, foreground=False)
                if style.bgcolor
                else theme.background_color
            )
            foreground, background = (background, foreground) if style.reverse else (foreground, background)
            foreground = (
                tuple((3 * a + 2 * b) // 5 for a, b in zip(foreground, background, strict=True))
                if style.dim
                else foreground
            )
            left, top = MARGIN + x * WIDTH, MARGIN + y * HEIGHT
            if cell.width:
                canvas.rectangle((left, top, left + cell.width * WIDTH - 1, top + HEIGHT - 1), background)
                canvas.text((left, top), cell.text.replace("⎿", "└"), foreground, fonts[bool(style.bold)])
    return image
