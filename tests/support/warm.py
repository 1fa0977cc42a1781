"""Runs `gr` in a fork of a process that has imported it. Most of a short command's time is its imports."""

import atexit
import functools
import importlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import traceback

TIMEOUT = 90


def run(args, cwd, env, input, modules=()):
    """Like `subprocess.run`, with the output captured as text. `modules` are imported beforehand too."""
    ours, theirs = socket.socketpair()
    with ours, _file() as stdin, _file() as stdout, _file() as stderr:
        stdin.write(input)
        stdin.seek(0)
        with theirs:
            fds = [each.fileno() for each in (stdin, stdout, stderr, theirs)]
            socket.send_fds(_server(modules), [b"."], fds)
        ours.sendall(json.dumps([args, str(cwd), env]).encode() + b"\n")
        code = int(ours.recv(16) or -1)
        stdout.seek(0)
        stderr.seek(0)
        return subprocess.CompletedProcess(args, code, stdout.read(), stderr.read())


def _file():
    return tempfile.TemporaryFile("w+", errors="replace")


@functools.cache
def _server(modules):
    """It ends when this process does."""
    ours, theirs = socket.socketpair()
    with theirs:
        command, nowhere = [sys.executable, "-I", __file__, *modules], subprocess.DEVNULL
        process = subprocess.Popen(command, env={"LANG": "C.UTF-8"}, stdin=theirs, stdout=nowhere)
    atexit.register(process.wait)
    atexit.register(ours.close)
    return ours


def _serve():
    from gr import cli

    for name in *(f"gr.commands.{name}" for name in cli.COMMANDS), *sys.argv[1:]:
        importlib.import_module(name)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=os.dup(0))
    while fds := socket.recv_fds(requests, 1, 4)[1]:
        if not os.fork():
            try:
                _become(cli.run, *fds)
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        for fd in fds:
            os.close(fd)


def _become(gr, stdin, stdout, stderr, control):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.alarm(TIMEOUT)
    for number, fd in enumerate((stdin, stdout, stderr)):
        os.dup2(fd, number)
    args, cwd, env = json.loads(os.fdopen(control, closefd=False).readline())
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    code = gr(args)
    sys.stdout.flush()
    os.write(control, b"%d" % code)


if __name__ == "__main__":
    _serve()
