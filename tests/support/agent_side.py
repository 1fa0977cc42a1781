"""Lets a test run git as a sandboxed worktree's agent would, without the cost of a real sandbox.

In such a folder plain git is the person's. The agent's git sees another git folder at the same path.
"""

import subprocess
from pathlib import Path

from graithd.workspaces.checkouts.relink import linked_git_dir

_MOUNT = "unshare", "--map-root-user", "--mount", "sh", "-c", 'mount --bind "$1" "$2" && shift 2 && exec "$@"'


def _git_dirs(world, folder):
    """Return the agent's git folder and the person's, if `folder` is in a sandboxed worktree."""
    for tree in Path(folder), *Path(folder).parents:
        if (admin := linked_git_dir(tree)) and (own := world.paths.sandboxes / admin.name / "git").is_dir():
            return own, admin
    return None


def agents_git_dir(world, tree):
    """Return the git folder of a sandboxed session's agent, in a worktree or a clone."""
    return found[0] if (found := _git_dirs(world, tree)) else Path(tree, ".git")


def as_agent(world, folder):
    """Return the argv prefix that gives a command in `folder` the agent's git folder. It may be empty."""
    return [*_MOUNT, "sh", *map(str, found)] if (found := _git_dirs(world, folder)) else []


def play_the_agent(world):
    """From now on, make `world.git` and `world.commit` act as the agent in a sandboxed session's folder."""

    def git(*args, cwd=None):
        command = [*as_agent(world, cwd or world.repo), "git", *map(str, args)]
        done = subprocess.run(command, cwd=cwd or world.repo, env=world.env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    world.git = git
