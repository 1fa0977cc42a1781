"""Runs shell commands inside a real sandbox, as the sandboxed session."""

import json
import os
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.waiting import until

SANDBOX = '[sandbox]\nenabled = true\nbackend = "nono"\n'
_LOOP = 'while read j; do sh "$j" >"$j.out" 2>&1 </dev/null; echo $? >"$j.tmp"; mv "$j.tmp" "$j.code"; done'


def script_runner_config(name="box"):
    """Return the config of an agent that runs each script whose path is typed at it."""
    return f'[agents.{name}]\ncommand = "sh"\nargs = ["-c", {json.dumps(_LOOP)}]\n'


def forbid_namespaces(world):
    """Run `gr` as an ordinary user, where the kernel refuses to make user namespaces."""
    forbid = 'echo 0 > /proc/sys/user/max_user_namespaces && exec setpriv --inh-caps=-all "$@"'
    user = "unshare", "--user", "--map-user=1000", "--map-group=1000", "--keep-caps"
    if sys.platform == "linux":
        world.wrapper = (*user, "sh", "-c", forbid, "sh")


class ScriptResult(NamedTuple):
    code: int
    output: str


class SandboxedSession:
    """A test's handle on a sandboxed session whose agent comes from `runner`."""

    def __init__(self, world, name):
        self.name = name
        self.session = world.info(name)
        self.tree = Path(self.session["worktree_path"])
        self.folder = world.paths.sandboxes / self.session["id"]
        self.tmp = world.paths.tmp / self.session["id"]
        self._world = world

    def run(self, script):
        job = self.tmp / os.urandom(4).hex()
        job.write_text(script)
        self._world.gr("type", self.name, job)
        until(job.with_suffix(".code").exists, 60, lambda: self._world.gr("logs", self.name))
        return ScriptResult(
            int(job.with_suffix(".code").read_text()), job.with_suffix(".out").read_text().strip()
        )

    def does(self, script):
        """Run a script that must succeed, and return its output."""
        code, output = self.run(f"set -e\n{script}")
        assert code == 0, output
        return output

    def can(self, scripts):
        """Run each of the scripts, and return those that succeed."""
        tries = "\n".join(f"({script}\n) >/dev/null 2>&1 && echo {n}" for n, script in enumerate(scripts))
        return [scripts[int(n)] for n in self.run(tries).output.split()]

    def refusals(self, commands):
        """Run each of the `gr` commands, and return the error code that each gives."""
        lines = self.run("\n".join(f"gr {command} 2>/dev/null" for command in commands)).output.splitlines()
        return dict(
            zip(commands, (json.loads(line).get("error", {}).get("code") for line in lines), strict=True)
        )
