"""Runs the person's shell in a session's worktree, for `gr shell` and its key binding."""

import contextlib
import os
import pty
import select
import signal
import subprocess
import termios
import tty

from gr.client.connector import Connector, without_host
from protocol.errors import GraithError
from protocol.messages.sandbox import GetShell, ShellCommand
from protocol.messages.sessions import Environment, Session
from protocol.sandbox_filter import SandboxSplitter


def run_shell(connector: Connector, session: Session) -> int:
    """Run the person's shell in a session's folder, on any host, and return its exit code."""
    if session.host:
        from gr.client.hosts.remote import remote_of

        ssh = remote_of(connector, session.host).ssh
        return subprocess.call(
            ssh.gr_argv(["shell", without_host(session.id)], may_ask=True, terminal=True), cwd=ssh.folder
        )
    if not os.path.isdir(session.worktree_path):
        raise GraithError("worktree_missing", f"the worktree of {session.name} is gone")
    with connector.reconnect(timeout=0) as client:
        command = client.request(GetShell(session.id, Environment.current()))
    if session.sandboxed:
        return _run_on_own_terminal(command, session.worktree_path)
    previous = signal.signal(signal.SIGINT, lambda *_: None)  # Ctrl+C is for the shell.
    try:
        code = subprocess.call(command.argv, cwd=session.worktree_path, env=command.variables)
    finally:
        signal.signal(signal.SIGINT, previous)
    return _exit_code(code)


def _run_on_own_terminal(command: ShellCommand, cwd: str) -> int:
    """Run a sandboxed shell on a new pseudo-terminal, and relay its input and output.

    On the person's own terminal, a program that the agent planted, in a git hook for example, could outlive
    the shell and read their keys. The output is filtered as an attached agent's is.
    """
    if not os.isatty(0):
        return _run_on_pipes(command, cwd)
    master, slave = pty.openpty()
    splitter = SandboxSplitter()

    def resize(*_: object) -> None:
        termios.tcsetwinsize(master, termios.tcgetwinsize(0))

    with contextlib.ExitStack() as undo:
        undo.callback(os.close, master)
        undo.callback(termios.tcsetattr, 0, termios.TCSANOW, termios.tcgetattr(0))
        undo.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, resize))
        resize()
        shell = subprocess.Popen(
            command.argv, cwd=cwd, env=command.variables, stdin=slave, preexec_fn=lambda: os.login_tty(0)
        )
        os.close(slave)
        tty.setraw(0, termios.TCSANOW)
        with contextlib.suppress(OSError):  # The shell has closed its terminal.
            while (ready := select.select([0, master], [], [], 0.2)[0]) or shell.poll() is None:
                for source in ready:
                    if not (data := os.read(source, 1024)):
                        raise BrokenPipeError
                    if source == master:
                        _write_all(1, splitter.feed(data))
                    else:
                        _write_all(master, data)
    return _exit_code(shell.wait())


def _run_on_pipes(command: ShellCommand, cwd: str) -> int:
    """Run a sandboxed shell whose input is no terminal. Output that goes to a terminal is filtered."""
    stdout, stderr = (subprocess.PIPE if os.isatty(fd) else None for fd in (1, 2))
    with subprocess.Popen(
        command.argv, cwd=cwd, env=command.variables, stdout=stdout, stderr=stderr, start_new_session=True
    ) as shell:
        pipes = {
            pipe: (fd, SandboxSplitter()) for fd, pipe in enumerate((shell.stdout, shell.stderr), 1) if pipe
        }
        while pipes and ((ready := select.select([*pipes], [], [], 0.2)[0]) or shell.poll() is None):
            for pipe in ready:
                fd, splitter = pipes[pipe]
                _write_all(fd, splitter.feed(data := os.read(pipe.fileno(), 1 << 16)))
                if not data:
                    del pipes[pipe]
    return _exit_code(shell.returncode)


def _write_all(fd: int, data: bytes) -> None:
    while data:
        data = data[os.write(fd, data) :]


def _exit_code(code: int) -> int:
    return 128 - code if code < 0 else code
