"""Ending a process tree reaches what has left the tree or ignores SIGTERM, and nothing else."""

import os
import signal
import subprocess

import psutil

from protocol.process_trees import TreeTerminator, is_alive

# The subshell exits at once, so its `sleep` is no descendant of the shell, and only has its environment.
SCRIPT = "trap '' TERM; (sleep 600 >/dev/null & echo $!); exec sleep 600"


def test_marked_processes_are_killed_after_the_grace_period_and_are_not_reaped():
    mark, path = os.urandom(8).hex(), {"PATH": os.defpath}
    with (
        subprocess.Popen(["sleep", "600"], env=path | {"MARK": "another"}) as bystander,
        subprocess.Popen(["sh", "-c", SCRIPT], env=path | {"MARK": mark}, stdout=subprocess.PIPE) as shell,
    ):
        orphan = psutil.Process(int(shell.stdout.readline()))
        try:
            TreeTerminator("MARK", {mark}, leaders=[psutil.Process(shell.pid)], grace=0.2).run()
            assert shell.wait(30) == -signal.SIGKILL
            assert not is_alive(orphan) and bystander.poll() is None
        finally:
            bystander.kill()
            shell.kill()
            if is_alive(orphan):
                orphan.kill()
