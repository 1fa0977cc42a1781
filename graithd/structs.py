"""`replace` for msgspec structs, in a form whose field names and values mypy checks."""

from typing import TYPE_CHECKING

# msgspec's own signature takes any keyword. mypy checks that of `dataclasses`, and does so for structs too.
if TYPE_CHECKING:
    from dataclasses import replace
else:
    from msgspec.structs import replace

__all__ = ["replace"]
