"""Runs `gr` or `graithd` in a fork of a process that has already imported it, to save their start-up time.

A fork hides an import that the code forgot to make. With `COLD=1`, every fork runs the real program instead.
"""

import atexit
import contextlib
import functools
import gc
import importlib
import importlib.util
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile

TIMEOUT = 90
COLD = bool(os.environ.get("COLD"))
# These are the modules that an attach imports. Importing Textual takes longer than the rest of most tests.
SCREENS = ("gr.attach.loop", "gr.tui.overlays")
DAEMON = ("graithd.program", "uvloop", "graithd.daemon")
DAEMON += ("graithd.terminal.screens.ghostty",) if importlib.util.find_spec("pyghostty") else ()
_ENV = {"LANG": "C.UTF-8"}


def suits(env):
    """Whether a fork can run with `env`. The variables that Python reads only at its start must match."""
    return {name: env[name] for name in env if name.startswith(("PYTHON", "LANG", "LC_", "TZ"))} == _ENV


def run(args, cwd, env, input, modules=(), wrapper=()):
    """Run `gr` in a fork, and return a `CompletedProcess` with its output as text."""
    with _file() as stdin, _file() as stdout, _file() as stderr:
        stdin.write(input)
        stdin.seek(0)
        process = Fork(args, cwd, env, [each.fileno() for each in (stdin, stdout, stderr)], modules, wrapper)
        try:
            process.wait(TIMEOUT)
        finally:
            process.kill()
            process.wait()
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(args, process.returncode, stdout.read(), stderr.read())


class Fork:
    """A forked `gr` or `graithd`, with the interface of `subprocess.Popen`.

    If its input is a terminal, that becomes its controlling terminal. `modules` are imported beforehand too,
    and `wrapper` is a command to run under, such as `unshare`.
    """

    def __init__(self, args, cwd, env, stdio, modules=(), wrapper=(), program="gr"):
        self.args = args
        self.returncode = None
        self._control, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(_server(modules, wrapper), [b"."], [*stdio, theirs.fileno()])
        self._control.sendall(json.dumps([program, args, str(cwd), env]).encode() + b"\n")
        self.pid = self._read_number()

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def wait(self, timeout=None):
        if self.returncode is None:
            if not select.select([self._control], [], [], timeout)[0]:
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._control:
                self.returncode = self._read_number()
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def _read_number(self):
        return int(self._control.recv(16, socket.MSG_WAITALL))


def _file():
    return tempfile.TemporaryFile("w+", errors="replace")


@functools.cache
def _server(modules, wrapper):
    """Start the process that makes the forks, and return the socket to it. It exits with this process."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [*wrapper, sys.executable, "-I", __file__, *modules]
        env = _ENV | ({"COLD": "1"} if COLD else {})
        process = subprocess.Popen(command, env=env, stdin=theirs, stdout=subprocess.DEVNULL)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _import_ahead():
    from gr.cli import command_names

    for name in *(f"gr.commands.{name}" for name in command_names()), *sys.argv[1:]:
        importlib.import_module(name)


def _serve():
    if not COLD:
        _import_ahead()
    gc.freeze()  # `gr` does this too. A collection would also copy every page into the fork.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(0)) as requests:
        while fds := socket.recv_fds(requests, 1, 4)[1]:
            if not os.fork():
                requests.close()
                _supervise(fds[:3], fds[3])
            for fd in fds:
                os.close(fd)


def _supervise(stdio, control):
    """Fork the program, and write its pid and later its exit code to `control`.

    Only a parent can learn how a process ended, so each program gets a supervisor of its own.
    """
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    with open(control, closefd=False) as request:
        program, args, cwd, env = json.loads(request.readline())
    if not (pid := os.fork()):
        os.close(control)
        _become(program, args, cwd, env, stdio)
    for fd in stdio:
        os.close(fd)
    os.write(control, b"%16d" % pid)
    os.write(control, b"%16d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _become(program, args, cwd, env, stdio):
    for number, fd in enumerate(stdio):
        os.dup2(fd, number)
        os.close(fd)
    if on_terminal := os.isatty(0):
        os.login_tty(os.dup(0))
    # The old streams remember whether their files could seek, and were terminals.
    sys.stdin = sys.__stdin__ = os.fdopen(0, errors=sys.stdin.errors, newline="\n", closefd=False)
    sys.stdout = sys.__stdout__ = os.fdopen(1, "w", errors=sys.stdout.errors, closefd=False)
    sys.stderr = sys.__stderr__ = os.fdopen(2, "w", 1, errors=sys.stderr.errors, closefd=False)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    if program == "graithd":
        os.setsid()
    if COLD:
        path = os.path.join(os.path.dirname(sys.executable), program)
        os.execv(path, [path, *args])
    code = {"gr": _gr, "graithd": _graithd}[program](args)
    if on_terminal:
        # Exit through Python's own shutdown, so that a test notices if a screen's threads hold it up.
        sys.exit(code)
    sys.stdout.flush()
    os._exit(code)


def _gr(args):
    from gr.cli import run

    return run(args)


def _graithd(args):
    from graithd.program import run

    sys.argv[1:] = args
    return run()


if __name__ == "__main__":
    _serve()
