"""Parses and formats durations as people type them: `90s`, `1h30m`, `14d`."""

import re

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"(\d+(?:\.\d+)?)(ms|[smhdw])"
_MAX_SECONDS = 100 * 365 * _UNITS["d"]


def parse_duration(text: str) -> float:
    """Return the seconds that `text` stands for. An empty text and `0` both mean zero."""
    compact = "".join(text.split()).lower()
    if compact != "0" and not re.fullmatch(f"(?:{_PART})*", compact):
        raise ValueError(f"{text!r} is not a duration such as 30s, 5m, 1h30m or 7d")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, compact))
    if seconds > _MAX_SECONDS:
        raise ValueError(f"{text!r} is over the limit of 100 years")
    return seconds


def format_duration(seconds: float) -> str:
    """Format a duration for display, rounded down to its largest whole unit, such as `3h`."""
    unit = next((unit for unit in "dhm" if seconds >= _UNITS[unit]), "s")
    return f"{int(max(seconds, 0) // _UNITS[unit])}{unit}"


def exact_duration(seconds: float) -> str:
    """Format a duration without rounding, as a config file has it. Zero (no limit) gives an empty text."""
    unit = next((unit for unit in "dhms" if seconds % _UNITS[unit] == 0), "ms")
    return f"{seconds / _UNITS[unit]:f}".rstrip("0").rstrip(".") + unit if seconds else ""
