"""The person's own shell, in a session's worktree."""

import os
import signal
import subprocess

from protocol.environment import without_markers
from protocol.errors import GraithError
from protocol.messages.sessions import Session


def run_shell(session: Session) -> int:
    if not os.path.isdir(session.worktree_path):
        raise GraithError("worktree_missing", f"the worktree of {session.name} is gone")
    env = without_markers(os.environ) | {
        "GRAITH_WORKTREE": session.worktree_path,
        "PWD": session.worktree_path,
    }
    # This shell is still in the person's multiplexer.
    env |= {name: os.environ[name] for name in ("TMUX", "TMUX_PANE", "TERM_PROGRAM") if name in os.environ}
    previous = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl+C is for the shell.
    try:
        code = subprocess.call([os.environ.get("SHELL") or "/bin/sh"], cwd=session.worktree_path, env=env)
    finally:
        signal.signal(signal.SIGINT, previous)
    return 128 - code if code < 0 else code
