"""How grants are compared, and refused."""

from collections.abc import Iterable
from pathlib import Path

from protocol.errors import GraithError


def covering(grants: Iterable[str], path: str | Path) -> str | None:
    """The nearest of `grants` that is `path`, or is above it."""
    return max(
        (grant for grant in grants if f"{path}/".startswith(f"{grant.rstrip('/')}/")), key=len, default=None
    )


def refusal(cause: str, hint: str = "") -> GraithError:
    return GraithError("sandbox", cause, hint)
