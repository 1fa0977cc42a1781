"""Names the environment variables that tell a process which session, agent or multiplexer it runs in."""

import os
from collections.abc import Mapping

from protocol import agent_clis

SOCKET = "GRAITH_SOCKET"
TOKEN = "GRAITH_TOKEN"
TOKEN_FILE = "GRAITH_TOKEN_FILE"  # This replaces TOKEN where variables pass through a command line.
DOORBELL = "GRAITH_DOORBELL"  # The FIFO for reaching the daemon without a socket: see `protocol.pipes`.
AGENT_HOME = "GRAITH_AGENT_HOME"  # The built-in agent's folder.
AGENT_CONFIG = "GRAITH_AGENT_CONFIG"  # In a sandbox, the folder of the person's skills, hooks and plugins.
AGENT_SETTINGS = "GRAITH_AGENT_SETTINGS"  # The built-in agent's part of the daemon's config.
AGENT_SANDBOXED = "GRAITH_AGENT_SANDBOXED"  # This is set for a built-in agent in a sandboxed session.
WORKER_SPEC = "GRAITH_ORDER"  # A worker's instructions (`Create.order`), for the session's agent alone.

# An agent sets these for the commands that it runs.
AGENT_MARKERS = frozenset({"GRAITH_SESSION_ID", "CURSOR_AGENT", "AI_AGENT", *agent_clis.COMMAND_MARKERS})
_OTHER_MARKERS = frozenset(
    {
        *agent_clis.OTHER_MARKERS,
        # These describe the multiplexer, terminal and shell that the client ran in.
        *("TMUX", "TMUX_PANE", "STY", "WINDOW", "ZELLIJ", "ZELLIJ_PANE_ID", "ZELLIJ_SESSION_NAME"),
        *("COLUMNS", "LINES", "OLDPWD"),
        # Git gives these to its hooks. They would point every git command at that repository.
        *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX", "GIT_NAMESPACE"),
        *("GIT_OBJECT_DIRECTORY", "GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_QUARANTINE_PATH"),
        *("GIT_CONFIG_PARAMETERS", "GIT_AUTHOR_DATE", "GIT_REFLOG_ACTION"),
        # Make gives these to its recipes.
        *("MAKEFLAGS", "MAKELEVEL", "MFLAGS", "MAKE_TERMOUT", "MAKE_TERMERR"),
        *("GRAITH_SESSION_NAME", "GRAITH_AGENT_TYPE", "GRAITH_WORKTREE", "GRAITH_WORKTREE_PATH"),
        *("GRAITH_REPO_PATH", "GRAITH_TMPDIR", "GRAITH_LAUNCH_ID", SOCKET, TOKEN, DOORBELL, WORKER_SPEC),
        *("GRAITH_PORT", "GRAITH_HOOK", TOKEN_FILE, AGENT_CONFIG, AGENT_SETTINGS, AGENT_SANDBOXED),
    }
)


def session_token() -> str | None:
    """Return the token of the session that this process runs in, or None outside a session."""
    if path := os.environ.get(TOKEN_FILE):
        with open(path) as file:
            return file.read()
    return os.environ.get(TOKEN)


def without_markers(env: Mapping[str, str]) -> dict[str, str]:
    """Return `env` without the variables of an enclosing session, agent, multiplexer or git hook."""
    kept = {name: value for name, value in env.items() if name not in AGENT_MARKERS | _OTHER_MARKERS}
    if "TMPDIR" in kept and kept["TMPDIR"] == env.get("GRAITH_TMPDIR"):
        del kept["TMPDIR"]
    if kept.get("TERM_PROGRAM") == "tmux":
        del kept["TERM_PROGRAM"]
        kept.pop("TERM_PROGRAM_VERSION", None)
    return kept
