"""Builds the environment that an agent, and the git commands run for it, start with."""

import contextlib
import dataclasses
import os
import shlex
import shutil
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from graithd.keeper.link import KeeperLink
from graithd.keeper.processes import LAUNCH_MARKER
from graithd.state.environment_paths import relocate
from graithd.state.records import Record
from graithd.state.tmp_folders import make_tmp_folder, tmp_folder
from graithd.state.virtualenv import OVERLAY, is_virtualenv
from graithd.workspaces.git.runner import GitRunner
from protocol.environment import DOORBELL, SOCKET, TOKEN, without_markers
from protocol.files import replacing, write_atomically
from protocol.messages.sessions import Environment
from protocol.paths import Paths


def git_marker(session_id: str) -> str:
    """Return the value of GRAITH_LAUNCH_ID by which the git processes run for a session can be found."""
    return f"git-{session_id}"


def session_git(session_id: str, inherited: dict[str, str] | None = None) -> GitRunner:
    """Return a git runner whose processes have the session's `git_marker` in their environment.

    By that value the next daemon finds and ends any that are left running.
    """
    return GitRunner(without_markers(inherited or os.environ) | {LAUNCH_MARKER: git_marker(session_id)})


class Environments:
    """The environment variables, umask and file limit of each session, schedule, merge and the person.

    They may hold secrets, so they are kept only in memory: here, and in the keeper for the next daemon.
    """

    def __init__(self, keeper: KeeperLink) -> None:
        self.on_keep: Callable[[], None] = lambda: None
        self._keeper = keeper

    def get(self, owner: str) -> Environment | None:
        return msgspec.convert(self._keeper.memos.get(owner), Environment | None)

    def variables(self, owner: str) -> dict[str, str]:
        """Return the variables kept for `owner`, such as a session's id, or else the daemon's own."""
        return kept.decoded() if (kept := self.get(owner)) else dict(os.environ)

    def keep(self, owner: str, environment: Environment | None) -> None:
        self._keeper.set_memo(owner, msgspec.to_builtins(environment))
        self.on_keep()


def agent_environment(
    paths: Paths, record: Record, inherited: dict[str, str], launch_id: str, token: str
) -> dict[str, str]:
    """Return an agent's whole environment, with its token, and prepare its TMPDIR and ssh-agent link."""
    make_tmp_folder(paths, record)
    follow_ssh_agent(paths, inherited.get("SSH_AUTH_SOCK"))
    return agent_variables(paths, record, inherited, launch_id) | {TOKEN: token}


def agent_variables(
    paths: Paths, record: Record, inherited: dict[str, str], launch_id: str
) -> dict[str, str]:
    """Return the variables of a session's agent, except for its token."""
    env = tree_variables(paths, record, without_markers(inherited))
    workspace, tmp = record.workspace, tmp_folder(paths, record)
    if env.get("TERM", "") in ("", "dumb"):
        env["TERM"] = "xterm-256color"
    if paths.ssh_agent.is_symlink():
        env["SSH_AUTH_SOCK"] = str(paths.ssh_agent)
    if record.port:
        env["GRAITH_PORT"] = str(record.port)
    return env | {
        "GRAITH_SESSION_ID": record.id,
        "GRAITH_SESSION_NAME": record.name,
        "GRAITH_AGENT_TYPE": record.agent,
        "GRAITH_WORKTREE_PATH": workspace.path,
        "GRAITH_REPO_PATH": workspace.repo.path if workspace.repo else "",
        "GRAITH_TMPDIR": str(tmp),
        "GRAITH_HOOK": str(paths.hook),
        "TMPDIR": str(tmp),
        "PWD": workspace.path,
        SOCKET: str(paths.socket),
        DOORBELL: str(doorbell_path(paths, record)),
        LAUNCH_MARKER: launch_id,
    }


def tree_variables(paths: Paths, record: Record, inherited: dict[str, str]) -> dict[str, str]:
    """Return `inherited` with each path in another checkout rewritten to the session's, and `gr` on the PATH.

    If the person's virtualenv is on the PATH, this also builds the session's stand-in for it on disk (see
    `make_overlay`), and for a sandboxed session creates the link at `virtualenv_link`.
    """
    env, virtualenv = relocate(paths, record.workspace, dict(inherited))
    if record.sandbox and virtualenv and (link := virtualenv_link(paths, record)).parent.is_dir():
        with contextlib.suppress(FileExistsError):
            link.symlink_to(virtualenv)
    if not shutil.which("gr", path=env.setdefault("PATH", os.defpath)):
        env["PATH"] += f"{os.pathsep}{paths.bin}"
    return env


def replace_lost_overlay(paths: Paths, record: Record, inherited: dict[str, str]) -> None:
    """Rebuild `.graith-venv`, the session's stand-in for the person's virtualenv, if it is gone.

    `git clean -x` removes it, which leaves a running agent with none of its tools.
    """
    if os.path.lexists(Path(record.workspace.path, OVERLAY)):
        return
    if any(is_virtualenv(Path(entry).parent) for entry in inherited.get("PATH", "").split(os.pathsep)):
        with contextlib.suppress(OSError):  # The next check of the git status tries again.
            tree_variables(paths, record, inherited)


def virtualenv_link(paths: Paths, record: Record) -> Path:
    """Return the path of the link to the person's virtualenv, whose packages the sandbox may read."""
    return paths.sandboxes / record.id / "read/virtualenv"


def with_tree_hooks(git: GitRunner, paths: Paths, record: Record) -> GitRunner:
    """Return a copy of `git` whose git hooks get variables that lead to the session's checkout.

    Paths in other checkouts are rewritten as they are for the session's agent, by `tree_variables`.
    """
    return dataclasses.replace(git, hook_env=partial(tree_variables, paths, record))


def doorbell_path(paths: Paths, record: Record) -> Path:
    """Return the FIFO through which a session reaches the daemon without a socket: see `protocol.pipes`."""
    return tmp_folder(paths, record) / f".graith-{record.id}"


def follow_ssh_agent(paths: Paths, socket: str | None) -> None:
    """Point the link that agents have as SSH_AUTH_SOCK at the ssh-agent of the person's latest login."""
    if socket and socket != str(paths.ssh_agent):
        with contextlib.suppress(OSError, ValueError), replacing(paths.ssh_agent, sole_writer=True) as draft:
            draft.symlink_to(socket)


def install_programs(paths: Paths) -> None:
    """Write two scripts to the daemon's folders: the one that agents run as a hook, and a `gr`.

    That `gr` is for sessions whose PATH has none, as when graith is installed in a virtualenv.
    """
    for path, options in (paths.bin / "gr", "-P -m gr"), (paths.hook, "-P -E -m gr.hook"):
        path.parent.mkdir(exist_ok=True)
        script = f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {options} "$@"\n'
        write_atomically(path, os.fsencode(script), sync=False, mode=0o700, sole_writer=True)
