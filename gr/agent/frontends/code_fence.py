"""Quotes arbitrary text in Markdown."""

import re


def fenced(text: str) -> str:
    """Wrap text in a code fence that the text cannot close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}"
