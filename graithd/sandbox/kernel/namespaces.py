"""Moves the process into new namespaces, and runs the command below an init process.

Three processes result. The launcher stays outside the PID namespace and stands in for the command: it passes
signals on, and ends as the command does. Its child is init, which reaps orphans. The command is init's child.
"""

import fcntl
import os
import resource
import select
import signal
import termios
from collections.abc import Callable

from graithd.sandbox.kernel.libc import call

USER, MOUNTS, PIDS, IPC, NETWORK = 0x10000000, 0x20000, 0x20000000, 0x8000000, 0x40000000
TEND_INTERVAL = 1.0

_SET_PARENT_DEATH_SIGNAL, _SENT_BY_SIGQUEUE = 1, -1
_RELAYED = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH, signal.SIGCONT),
}


def enter(kinds: int) -> None:
    """Enter a new user namespace, as the same user, and new namespaces of these kinds."""
    maps = {
        "setgroups": "deny",
        "uid_map": f"{os.getuid()} {os.getuid()} 1",
        "gid_map": f"{os.getgid()} {os.getgid()} 1",
    }
    call("unshare", USER | kinds)
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)


def release_terminal() -> bool:
    """Give up the controlling terminal if this process leads its Unix session, and return whether it did.

    The sandboxed command then takes the terminal for a Unix session of its own. Job control would not work in
    one whose leader is outside the PID namespace.
    """
    if os.getsid(0) != os.getpid():
        return False
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The kernel hangs up on the foreground group.
    try:
        fcntl.ioctl(0, termios.TIOCNOTTY)
    except OSError:
        return False
    finally:
        signal.signal(signal.SIGHUP, previous)
    return True


def fork_command(prepare: Callable[[], None], tend: Callable[[int], None], takes_terminal: bool) -> None:
    """Fork the PID namespace's init, which calls `prepare` and forks the process that will run the command.

    Only that last process returns. The caller and init stay behind to pass signals on, and never return.
    While the command runs, the caller also calls `tend` with init's pid, every `TEND_INTERVAL`.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_RELAYED, signal.SIGCHLD})
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    reading, writing = os.pipe()
    if init := os.fork():
        os.close(writing)
        _stand_in(init, reading, tend)
    os.close(reading)
    call("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
    os.write(writing, b"\n")  # This fails if the launcher was killed before the line above.
    prepare()
    os.write(writing, b"\n")
    if command := os.fork():
        _run_init(command, writing, whole_group=not takes_terminal)
    os.close(writing)
    os.setsid()
    if takes_terminal:
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _stand_in(init: int, reports: int, tend: Callable[[int], None]) -> None:
    """Pass signals on to the sandbox's init until the command ends, then exit with its code or signal."""

    def relay(number: int, _: object) -> None:
        call("sigqueue", init, number, 0)

    for number in _RELAYED:
        signal.signal(number, relay)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _RELAYED)
    with open(reports, "rb", buffering=0) as pipe:
        pipe.read(1), pipe.read(1)  # Init writes a line when it starts, and another when it is prepared.
        while not select.select([pipe], [], [], TEND_INTERVAL)[0]:
            tend(init)
        report = pipe.read().split()
    signal.pthread_sigmask(signal.SIG_BLOCK, _RELAYED)
    own_status = 0 if b"staying" in report else os.waitpid(init, 0)[1]
    code = os.waitstatus_to_exitcode(int(report[0]) if report else own_status)
    if code < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -code != signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
        os.kill(os.getpid(), -code)
    os._exit(code if code >= 0 else 128 - code)


def _run_init(command: int, reports: int, whole_group: bool) -> None:
    """Be the sandbox's init: reap processes until none is left, and report the command's end at once.

    The kernel kills all that is in the namespace when init ends. So init stays for whatever the command
    leaves running, such as a server that `setup` started.
    """
    os.closerange(0, reports)
    os.closerange(reports + 1, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    status = None
    while status is None:
        received = signal.sigwaitinfo({*_RELAYED, signal.SIGCHLD})
        # Whoever signals init directly, as `gr stop` does, signals the command too.
        if received.si_code == _SENT_BY_SIGQUEUE:
            try:
                os.kill(-command if whole_group else command, received.si_signo)
            except ProcessLookupError:  # The command has not made its process group yet.
                os.kill(command, received.si_signo)
        ended, has_children = _reap()
        status = ended.get(command)
    call("prctl", _SET_PARENT_DEATH_SIGNAL, 0, 0, 0, 0)
    os.write(reports, f"{status} {'staying' if has_children else ''}".encode())
    os.close(reports)
    while _reap()[1]:
        signal.sigwait({signal.SIGCHLD})
    os._exit(0)


def _reap() -> tuple[dict[int, int], bool]:
    """Return the wait status of each child that has ended, by its pid, and whether any child is left."""
    ended = {}
    try:
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            ended[child[0]] = child[1]
    except ChildProcessError:
        return ended, False
    return ended, True
