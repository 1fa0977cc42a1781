"""Prepares text for display, above all so that untrusted text cannot send commands to a terminal."""

# Controls become their visible pictures, such as ␛. C1 and bidirectional overrides have none.
_VISIBLE = {code: chr(0x2400 + code) for code in range(0x20)} | {0x7F: "␡"}
_VISIBLE |= dict.fromkeys([*range(0x80, 0xA0), *range(0x202A, 0x202F), *range(0x2066, 0x206A)], "\ufffd")
_LINE = _VISIBLE | dict.fromkeys(b"\t\n", " ")
_BLOCK = _VISIBLE | {code: chr(code) for code in b"\t\n"}


def inert_line(text: str) -> str:
    """Return `text` as one line, with its control characters made visible and harmless."""
    return text if text.isprintable() else text.translate(_LINE)


def inert_block(text: str) -> str:
    """Return `text` with its control characters made visible and harmless, except line breaks and tabs."""
    return text.replace("\r\n", "\n").translate(_BLOCK)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 file" or "2 files"."""
    return f"{count} {noun}{'' if count == 1 else 's'}"


def listed(names: list[str], limit: int = 20) -> str:
    """Join the first few names for a message. Bytes of a file's name that are not UTF-8 are replaced."""
    more = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(names[:limit]).encode(errors="replace").decode() + more
