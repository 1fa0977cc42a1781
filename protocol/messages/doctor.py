"""The output of `python -m graithd.doctor`, which prints one `Finding` on each line.

The checks are a separate program because they must work when no daemon is running.
"""

from typing import Literal

import msgspec


class Finding(msgspec.Struct):
    check: str
    level: Literal["ok", "warning", "failure"]
    message: str
    hint: str = ""  # What the person should do about it.
    fixable: bool = False  # Whether `gr doctor --fix` can repair it.
    fixed: bool = False
