"""Starts an agent in a new PTY."""

import os
import resource
import signal
import sys
import termios

from ptyprocess import PtyProcess

from graithd.keeper.channel import Note

_IUTF8 = 0x4000  # The same on Linux and macOS; `termios` names it only from Python 3.13.


def spawn(order: Note) -> tuple[int, int]:
    """The agent's pid, and the PTY's master."""

    def prepare_child() -> None:
        # Ignored signals outlive exec, and Python ignores SIGPIPE and SIGXFSZ.
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            if signal.getsignal(number) == signal.SIG_IGN:
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        os.umask(order["umask"])
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 < order["open_files"] <= (sys.maxsize if most == resource.RLIM_INFINITY else most):
            resource.setrlimit(resource.RLIMIT_NOFILE, (order["open_files"], most))
        attributes = termios.tcgetattr(0)
        attributes[0] |= _IUTF8
        termios.tcsetattr(0, termios.TCSANOW, attributes)

    keeper = os.getpid()
    try:
        process = PtyProcess.spawn(
            order["argv"],
            cwd=order["cwd"],
            env=order["env"],
            dimensions=(order["rows"], order["cols"]),
            preexec_fn=prepare_child,
        )
    finally:
        if os.getpid() != keeper:
            os._exit(127)  # ptyprocess lets some errors, such as a missing `cwd`, unwind in the child.
    master = os.dup(process.fd)
    process.closed = True  # Disarms the finalizer, which would kill the agent.
    process.fileobj.close()
    return process.pid, master
