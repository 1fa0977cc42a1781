"""The environment that an agent, and the git commands run for it, start with."""

import contextlib
import os
import shlex
import shutil
import sys

from graithd.keeper.processes import MARKER
from graithd.sessions.records import Record
from graithd.sessions.state_file import write_atomically
from graithd.workspaces.git import GitRunner
from graithd.workspaces.worktree import repo_folder
from protocol.environment import SOCKET, TOKEN, without_markers
from protocol.paths import Paths


def git_marker(session_id: str) -> str:
    return f"git-{session_id}"


def session_git(session_id: str, inherited: dict[str, str] | None = None) -> GitRunner:
    """Its commands are marked, so that the next daemon can end those that a killed one left running."""
    return GitRunner(without_markers(inherited or os.environ) | {MARKER: git_marker(session_id)})


def agent_environment(
    paths: Paths, record: Record, inherited: dict[str, str], launch_id: str, token: str
) -> dict[str, str]:
    env, workspace = without_markers(inherited), record.workspace
    tmp = repo_folder(paths.tmp, workspace.repo) if workspace.repo else paths.tmp / record.id
    tmp.mkdir(0o700, parents=True, exist_ok=True)
    if env.get("TERM", "") in ("", "dumb"):
        env["TERM"] = "xterm-256color"
    if not shutil.which("gr", path=env.setdefault("PATH", os.defpath)):
        env["PATH"] += f"{os.pathsep}{paths.bin}"
    follow_ssh_agent(paths, env.get("SSH_AUTH_SOCK"))
    if paths.ssh_agent.is_symlink():
        env["SSH_AUTH_SOCK"] = str(paths.ssh_agent)
    return env | {
        "GRAITH_SESSION_ID": record.id,
        "GRAITH_SESSION_NAME": record.name,
        "GRAITH_AGENT_TYPE": record.agent,
        "GRAITH_WORKTREE_PATH": workspace.path,
        "GRAITH_REPO_PATH": workspace.repo.path if workspace.repo else "",
        "GRAITH_TMPDIR": str(tmp),
        "TMPDIR": str(tmp),
        "PWD": workspace.path,
        SOCKET: str(paths.socket),
        TOKEN: token,
        MARKER: launch_id,
    }


def follow_ssh_agent(paths: Paths, socket: str | None) -> None:
    """Agents keep one path, which leads to the ssh-agent of the person's latest login."""
    if socket and socket != str(paths.ssh_agent):
        draft = paths.ssh_agent.with_suffix(".new")
        with contextlib.suppress(OSError, ValueError):
            draft.unlink(missing_ok=True)
            draft.symlink_to(socket)
            draft.replace(paths.ssh_agent)


def install_gr(paths: Paths) -> None:
    """A `gr` for sessions whose PATH has none, as when graith runs from a virtualenv."""
    paths.bin.mkdir(exist_ok=True)
    script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} -P -m gr "$@"\n'
    write_atomically(paths.bin / "gr", os.fsencode(script), sync=False)
    (paths.bin / "gr").chmod(0o700)
