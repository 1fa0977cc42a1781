"""Starts an agent in a new PTY."""

import os
import resource
import signal
import sys
import termios

from ptyprocess import PtyProcess

from graithd.keeper.channel import KeeperMessage

_IUTF8 = 0x4000  # The same on Linux and macOS; `termios` names it only from Python 3.13.


def spawn(request: KeeperMessage) -> tuple[int, int]:
    """Start the process that a `spawn` message describes, and return its pid and the master of its PTY."""

    def prepare_child() -> None:
        # Ignored signals outlive exec, and Python ignores SIGPIPE and SIGXFSZ.
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            if signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.umask(request["umask"])
        _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < request["open_files"] <= (sys.maxsize if hard_limit == resource.RLIM_INFINITY else hard_limit):
            resource.setrlimit(resource.RLIMIT_NOFILE, (request["open_files"], hard_limit))
        attributes = termios.tcgetattr(0)
        attributes[0] |= _IUTF8
        termios.tcsetattr(0, termios.TCSANOW, attributes)

    keeper = os.getpid()
    try:
        process = PtyProcess.spawn(
            request["argv"],
            cwd=request["cwd"],
            env=request["env"],
            dimensions=(request["rows"], request["cols"]),
            preexec_fn=prepare_child,
        )
    finally:
        if os.getpid() != keeper:
            os._exit(127)  # ptyprocess lets some errors, such as a missing `cwd`, unwind in the child.
    master = os.dup(process.fd)
    process.closed = True  # This disarms the finalizer, which would kill the agent.
    process.fileobj.close()
    return process.pid, master
