"""Renders Markdown for the terminal, a block at a time. It is imported only once the prompt is showing."""

import io
import re

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Heading, Markdown
from rich.segment import Segments
from rich.syntax import Syntax
from rich.text import Text
from rich.theme import Theme

from gr.agent.frontends.repl import theme
from protocol.text import inert_block

# HTML is turned off, since rich would drop it, and `<T>` is usually code.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_BLOCKS = MarkdownIt("commonmark", {"html": False}).enable("table").disable("inline")
_PLAIN = {f"markdown.h{level}": "bold" for level in range(1, 7)} | {
    "markdown.block_quote": "italic",
    "markdown.table.header": "bold",
    "markdown.table.border": "dim",
}
_ACCENTED = "code", "link", "link_url", "item.number"


class _CodeBlock(CodeBlock):
    """A code block with no added margin or line breaks, so that it can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = str(self.text).rstrip()
        text: Text = Syntax(
            code, self.lexer_name, theme=theme.palette.code, background_color="default"
        ).highlight(code)
        text.rstrip()
        text.justify = None
        nested = options.max_width < console.width
        yield text if nested else Segments(text.render(console, end="\n"))


class _Heading(Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Markdown(Markdown):
    elements = Markdown.elements | {"fence": _CodeBlock, "code_block": _CodeBlock, "heading_open": _Heading}


def render_markdown(text: str, width: int) -> str:
    document = _Markdown("", hyperlinks=False)  # Without hyperlinks, a link shows its address.
    document.parsed = _PARSER.parse(inert_block(text))
    _make_inert(document.parsed)
    file = io.StringIO()
    colours = theme.palette.colours
    accent = f"#{colours['cyan']}" if colours else "cyan"
    styles = Theme(_PLAIN | {f"markdown.{name}": accent for name in _ACCENTED})
    console = Console(
        file=file,
        width=width,
        force_terminal=True,
        color_system="256" if colours else "standard",
        theme=styles,
    )
    console.print(document, crop=False)
    return re.sub(r" +((?:\x1b\[0m)?)$", r"\1", file.getvalue(), flags=re.M).strip("\n")


def _make_inert(tokens: list[Token]) -> None:
    """Make the control characters in parsed Markdown tokens harmless to the terminal, in place.

    Cleaning the source is not enough, since the parser decodes HTML entities, and `%1b` in a link.
    """
    for token in tokens:
        token.content, token.info = inert_block(token.content), inert_block(token.info)
        token.attrs = {name: inert_block(str(value)) for name, value in token.attrs.items()}
        _make_inert(token.children or [])


def split_finished(text: str) -> tuple[str, str]:
    """Split streamed Markdown into the blocks that more text cannot change, and the rest."""
    lines = text.split("\n")
    tokens = _BLOCKS.parse("\n".join(lines[:-1]).replace("\r", " ") + "\n")
    starts = [token.map[0] for token in tokens if token.level == 0 and token.map]
    cut = starts[-1] if starts else 0
    return "\n".join(lines[:cut]), "\n".join(lines[cut:])
