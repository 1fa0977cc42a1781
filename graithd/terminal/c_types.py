"""Makes cffi quick to look up a type by its name."""

import re
from typing import Any

from cffi.cparser import Parser


def parse_types_alone(ffi: Any) -> None:
    """For each new name, cffi parses all of a library's typedefs again. This gives it only those named.

    With libghostty's, that would stall the daemon for half a second over its first screen.
    """
    declared = ffi._parser._declarations

    def parse_type(name: str) -> Any:
        parser, keys = Parser(), (f"typedef {word}" for word in re.findall(r"\w+", name))
        parser._declarations = {key: declared[key] for key in keys if key in declared}
        return parser.parse_type(name)

    ffi._parser.parse_type = parse_type
