"""Runs a regular expression in a child process, which can be killed if it backtracks for too long.

A thread could not be stopped. The child runs this file, so it may import only the standard library.
"""

import json
import os
import re
import select
import signal
import subprocess
import sys
import time

MIN_SEARCH_TIME = 1.0  # Even `--timeout 0` allows time for one search.


class TextSearch:
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._child: subprocess.Popen[bytes] | None = None

    def finds(self, text: str, deadline: float) -> bool:
        """Whether the pattern matches anywhere in `text`.

        This raises `TimeoutError` if the search is still running at `deadline`, on the monotonic clock.
        """
        is_new = not self._child
        child = self._child = self._child or subprocess.Popen(
            [sys.executable, "-I", "-S", "-W", "ignore", __file__, str(os.getpid())],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            process_group=0,  # Ctrl+C is for the parent.
        )
        assert child.stdin and child.stdout
        if is_new:
            # Wait for the child to start, so that its start does not count as search time.
            child.stdout.readline()
        child.stdin.write(json.dumps([self._pattern, text]).encode() + b"\n")
        child.stdin.flush()
        left = min(max(deadline - time.monotonic(), MIN_SEARCH_TIME), 1e8)
        if not select.select([child.stdout], [], [], left)[0]:
            raise TimeoutError
        if not (answer := child.stdout.readline()):
            raise ChildProcessError("the process that searched the output was killed")
        return bool(json.loads(answer))

    def close(self) -> None:
        if self._child:
            self._child.kill()
            self._child.communicate()


def _serve(parent: int) -> None:
    def exit_if_orphaned(*_: object) -> None:
        if os.getppid() != parent:
            os._exit(0)

    signal.signal(signal.SIGALRM, exit_if_orphaned)
    signal.setitimer(signal.ITIMER_REAL, 1, 1)
    os.write(1, b"\n")
    for line in sys.stdin.buffer:
        pattern, text = json.loads(line)
        os.write(1, b"true\n" if re.search(pattern, text, re.MULTILINE) else b"false\n")


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
