"""A daemon that kills itself at a chosen step, so that a test can stop an operation at each of them."""

import shutil
import subprocess
import sys

from tests.support.waiting import alive, until

# A step is a rename, the removal of a folder, or the start of a git command.
_DAEMON = """
import os, pathlib, signal, sys

from graithd.workspaces.git.runner import GitRunner

fuse, stream = pathlib.Path(sys.argv.pop(1)), GitRunner.stream


def step():
    if fuse.exists() and (left := fuse.read_text()):
        fuse.write_text(str(int(left) - 1))
        if left == "0":
            fuse.unlink()
            os.kill(os.getpid(), signal.SIGKILL)


async def counted_stream(*args, **options):
    step()
    return await stream(*args, **options)


GitRunner.stream = counted_stream
sys.addaudithook(lambda event, _: event in ("os.rename", "os.rmdir") and step())

from graithd.program import run

sys.exit(run())
"""


def crash_during(world, args, steps):
    """Run a command, and kill the daemon after `steps` steps. Return False if the command finished first."""
    fuse = world.root / "fuse"
    world.gr("daemon", "stop")
    with world.paths.stderr.open("ab") as errors:
        options = {"env": world.env, "stdout": subprocess.PIPE, "stderr": errors, "start_new_session": True}
        subprocess.run([sys.executable, "-c", _DAEMON, fuse, "--detach"], check=True, **options)
    pid = world.daemon()["pid"]
    fuse.write_text(str(steps))
    if world.run(*args).returncode == 0:
        fuse.unlink(missing_ok=True)
        return False
    until(lambda: not alive(pid))
    until(lambda: world.daemon()["pid"] not in (None, pid))
    return True


def wrap_git(world, before="", after=""):
    """Run shell commands around every git that a later daemon starts. They find its arguments in `$*`."""
    (wrapper := world.root / "wrappers/git").parent.mkdir()
    real = shutil.which("git", path=world.env["PATH"])
    wrapper.write_text(f'#!/bin/sh\n{before}\n{real} "$@"; code=$?\n{after}\nexit $code\n')
    wrapper.chmod(0o755)
    world.env["PATH"] = f"{wrapper.parent}:{world.env['PATH']}"
