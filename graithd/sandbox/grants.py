"""Helpers for grants, which are the paths that a sandbox may read or write."""

from collections.abc import Iterable
from pathlib import Path

from protocol.errors import GraithError


def covering_grant(grants: Iterable[str], path: str | Path) -> str | None:
    """Return the innermost of the paths in `grants` that is `path` or a folder above it, if there is one."""
    return max(
        (grant for grant in grants if f"{path}/".startswith(f"{grant.rstrip('/')}/")), key=len, default=None
    )


def sandbox_error(cause: str, hint: str = "") -> GraithError:
    """Return the error for a sandbox that cannot be set up as it was asked for."""
    return GraithError("sandbox", cause, hint)
