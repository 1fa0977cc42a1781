"""What `python -m graithd.doctor` prints, a line each. It is a program, since it must work with no daemon."""

from typing import Literal

import msgspec


class Finding(msgspec.Struct):
    check: str
    level: Literal["ok", "warning", "failure"]
    message: str
    hint: str = ""  # What to do.
    fixable: bool = False  # By `--fix`.
    fixed: bool = False
