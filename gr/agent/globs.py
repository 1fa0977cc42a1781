"""Translates globs into regular expressions. `*` and `?` stay within a name, and `**` crosses folders."""

import re

_WILD = {"**/": "(?:.*/)?", "/**": "(?:/.*)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_CLASS = r"\[!?[\w.-]+\]"


def glob_to_regex(glob: str) -> str:
    """Return a regular expression for a glob, which may also use `{a,b}` and character classes.

    A class such as `[id]` also matches itself literally, since web frameworks name files that way.
    """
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
    """Split a glob into its leading folders that have no wildcard, and the rest.

    With `whole`, a glob that has no wildcard at all is returned as the first part.
    """
    wild = re.search(r"[*?{\[]", glob)
    cut = len(glob) if whole and not wild else glob.rfind("/", 0, wild.start() if wild else None) + 1
    return glob[:cut], glob[cut:]


def _class(piece: str) -> str:
    ranges = re.findall(r"(.)(?:-(.))?", piece[1:-1].lstrip("!"))
    members = "".join(f"{re.escape(a)}-{re.escape(b)}" if a < b else re.escape(a + b) for a, b in ranges)
    return f"(?:[{'^/' if piece[1] == '!' else ''}{members}]|{re.escape(piece)})"
