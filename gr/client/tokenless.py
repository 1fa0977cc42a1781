"""Explains the failure of a `gr` that runs inside a sandbox without a session's token."""

import errno
import os
import sys
from pathlib import Path

from protocol.environment import session_token
from protocol.errors import GraithError
from protocol.paths import Paths


def sandbox_refusal(error: OSError, paths: Paths) -> GraithError | None:
    """Return the error to show if a sandbox has kept this process from graith's own files, or else None."""
    is_refused = error.errno in (errno.EROFS, errno.EACCES, errno.EPERM)
    path = Path(os.fsdecode(error.filename)) if isinstance(error.filename, str | bytes | Path) else None
    is_own = path and any(
        path.is_relative_to(each) or each.is_relative_to(path) for each in (paths.data, paths.run)
    )
    if not (is_refused and is_own and _is_confined(error)) or session_token():
        return None
    return GraithError(
        "unauthorized",
        "this is a sandbox, where gr needs a session's token, and only the agent has one",
        "run it in a terminal outside; an agent must keep its GRAITH_* variables",
    )


def _is_confined(error: OSError) -> bool:
    if sys.platform != "linux":
        return error.errno == errno.EPERM  # This is how Seatbelt refuses. A file's mode gives EACCES.
    try:
        return "NoNewPrivs:\t1" in Path("/proc/self/status").read_text()
    except OSError:
        return False
