"""Globs as people and models write them: `*` and `?` stay within a name, and `**` crosses folders."""

import re

_WILD = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_CLASS = r"\[!?[\w.-]+\]"


def glob_to_regex(glob: str) -> str:
    """Also `{a,b}`. A class such as `[id]` matches itself too, since web frameworks name files so."""
    pieces, depth = [], 0
    for found in re.finditer(rf"\*\*/|/\*\*$|\*\*|{_CLASS}|.", glob, re.S):
        piece = found[0]
        if piece == "{" and glob.count("}", found.end()) > depth:
            pieces.append("(?:")
            depth += 1
        elif depth and piece in ",}":
            pieces.append("|" if piece == "," else ")")
            depth -= piece == "}"
        else:
            pieces.append(
                _class(piece) if re.fullmatch(_CLASS, piece) else _WILD.get(piece) or re.escape(piece)
            )
    return "".join(pieces) + ")" * depth


def split_glob(glob: str, whole: bool = False) -> tuple[str, str]:
    """Its leading folders that hold no wildcard, and the rest. With `whole`, the first may be all of it."""
    wild = re.search(r"[*?{\[]", glob)
    cut = len(glob) if whole and not wild else glob.rfind("/", 0, wild.start() if wild else None) + 1
    return glob[:cut], glob[cut:]


def _class(piece: str) -> str:
    ranges = re.findall(r"(.)(?:-(.))?", piece[1:-1].lstrip("!"))
    members = "".join(f"{re.escape(a)}-{re.escape(b)}" if a < b else re.escape(a + b) for a, b in ranges)
    return f"(?:[{'^/' if piece[1] == '!' else ''}{members}]|{re.escape(piece)})"
