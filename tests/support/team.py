"""Provides sessions that edit one shared file, for the tests of merging."""

import json
from pathlib import Path

import pytest

from tests.support.agent_side import play_the_agent
from tests.support.box import SANDBOX

LINES = "".join(f"line {n}\n" for n in range(1, 21))


class Team:
    """Sessions on a repository whose file `shared` has twenty lines."""

    def __init__(self, world):
        self.world, self.trees = world, {}
        world.commit(world.repo, "shared", LINES)

    def start(self, *names, args=()):
        self.trees |= {name: Path(self.world.new(name, *args)["worktree_path"]) for name in names}

    def change(self, name, line, text, commit=True):
        """Replace one line of `shared` in a session, or in the repository if no session has the name."""
        tree = self.trees.get(name, self.world.repo)
        lines = (tree / "shared").read_text().splitlines()
        lines[line - 1] = text
        (tree / "shared").write_text("\n".join(lines) + "\n")
        if commit:
            self.world.git("commit", "-am", f"Say {text}", cwd=tree)

    def trust(self, text):
        (self.world.repo / ".graith.toml").write_text(text)
        self.world.gr("trust")

    def merge(self, *args):
        """Run `gr merge`, check its exit code, and return its results by session name."""
        done = self.world.run("--json", "merge", *args)
        results = {each["session"]: each for each in json.loads(done.stdout)["results"]}
        assert done.returncode == any(each["message"] for each in results.values())
        return results

    def add_origin(self):
        self.world.git("clone", "--bare", ".", origin := self.world.home / "origin.git")
        self.world.git("remote", "add", "origin", origin)
        self.world.git("fetch", "origin")
        return origin


def statuses(results):
    return {name: each["status"] for name, each in results.items()}


@pytest.fixture
def team(world):
    return Team(world)


@pytest.fixture(params=["worktrees", pytest.param("sandboxes", marks=pytest.mark.repositories)])
def sandboxed(request, world):
    if request.param == "sandboxes":
        world.drop_privileges()
        world.configure(SANDBOX)
        play_the_agent(world)
    return request.param == "sandboxes"
