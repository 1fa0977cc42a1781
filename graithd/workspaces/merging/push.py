"""Pushes a base branch, and runs the user's pre-push hook but no other hook."""

import os
import shlex
import tempfile
from collections.abc import Callable
from pathlib import Path

from graithd.workspaces.git.repository import push_remote_of
from graithd.workspaces.git.runner import GitRunner, GitStep
from graithd.workspaces.workspace import Repository
from protocol.errors import GraithError

SILENCE_TIMEOUT = 120.0
HOOK_SILENCE_TIMEOUT = 1800.0  # A pre-push hook often runs the tests.


async def hooks_folder(git: GitRunner, repo: Repository) -> Path:
    """Return the folder of the user's hooks. A relative path means a folder inside each checkout."""
    configured = await git.with_hooks().query(repo.path, "config", "--type=path", "core.hooksPath")
    return Path(configured or os.path.join(repo.git_dir, "hooks"))


async def push_branch(
    git: GitRunner, repo: Repository, branch: str, commit: str, scratch: Path, report: Callable[[str], None]
) -> None:
    if not (remote := await push_remote_of(git, repo, branch)):
        raise GraithError("no_remote", "the repository has no remote", "add one with `git remote add`")
    target = await _target_of(git, repo, remote, branch)
    hook, limit = repo.path / await hooks_folder(git, repo) / "pre-push", SILENCE_TIMEOUT
    with tempfile.TemporaryDirectory(dir=scratch) as only_hook:
        if os.access(hook, os.X_OK):
            # A symbolic link would not do, since a hook often finds its helpers by its own path.
            wrapper, limit = Path(only_hook, "pre-push"), HOOK_SILENCE_TIMEOUT
            script = f'#!/bin/sh\nunset GIT_CONFIG_PARAMETERS\nexec {shlex.quote(str(hook))} "$@" >&2\n'
            wrapper.write_bytes(os.fsencode(script))
            wrapper.chmod(0o700)
        await git.with_config({"core.hooksPath": only_hook}).run(
            repo.path,
            *("push", "--progress", "--", remote, f"{commit}:{target}"),
            step=GitStep(f"Pushing to {remote}", report, limit),
        )


async def _target_of(git: GitRunner, repo: Repository, remote: str, branch: str) -> str:
    """Return the remote ref that `git push` would write for `branch`, given refspecs and `push.default`."""
    ref, fields = f"refs/heads/{branch}", "%(push:remoteref) %(upstream:remotename) %(upstream:remoteref)"
    listing = await git.run(repo.path, "for-each-ref", f"--format={fields}", ref)
    mapped, tracked, upstream = (listing or "  ").split(" ")
    goes_upstream = await git.query(repo.path, "config", "push.default") in ("upstream", "tracking")
    return mapped or (upstream if goes_upstream and tracked == remote else ref)
