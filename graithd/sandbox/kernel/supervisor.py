"""Carries out, from outside a sandbox, the few system calls that its seccomp filter holds back.

The supervisor does two things that no mount or Landlock rule can. It writes in a git folder that the sandbox
has only read-only (see `git_broker`). And before Linux 6.12 it makes the sandbox's Unix sockets in a network
namespace of their own, where none of the person's abstract sockets, such as X11's, has a name.

A call that it does not carry out goes on to the kernel, which confines it as usual. So the sandbox gains
nothing by changing a call's arguments after the supervisor has read them.
"""

import contextlib
import errno
import fcntl
import os
import select
import signal
import socket
import struct
from typing import Any

from graithd.sandbox.kernel import git_rules, namespaces, seccomp
from graithd.sandbox.kernel.companion import answer, read_answer, start_companion
from graithd.sandbox.kernel.git_broker import GitBroker, NewFile
from graithd.sandbox.kernel.libc import call

_RECEIVE, _SEND, _ADD_FILE = 0xC0502100, 0xC0182101, 0x40182103
_NOTIFICATION, _RESPONSE, _ADDED_FILE = (
    struct.Struct("QI4xi12x6Q"),
    struct.Struct("QqiI"),
    struct.Struct("Q4I"),
)
_CONTINUE = 1
_SET_FLAGS, _WAKE_ON_SAME_CPU = 0x40082104, 1


class SyscallSupervisor:
    """The launcher's handle on the supervisor's process.

    Create it in the sandbox's user namespace, which gives the right to read the command's memory, and before
    entering any other namespace.
    """

    def __init__(self, git: dict[str, Any] | None, unix_sockets: bool) -> None:
        """`git` describes the git folders to write in, for `GitBroker`."""
        self._git = git
        self._unix_sockets = unix_sockets
        self._companion = start_companion(self._serve)

    def watch(self) -> None:
        """Put this process, and all that it starts, under the supervisor."""
        try:
            listener = seccomp.hold_back(files=bool(self._git), unix_sockets=self._unix_sockets)
        except OSError as error:
            # A process can have only one supervisor, and WSL and LXD may have given it theirs. `gr doctor`
            # then reports the open sockets.
            if error.errno == errno.EBUSY and not self._git:
                self._companion.close()
                return
            raise
        if self._git:
            _add_git_settings(git_rules.SETTINGS)
        socket.send_fds(self._companion, [b"."], [listener])
        os.close(listener)
        read_answer(self._companion, "the supervisor")

    def _serve(self, launcher: socket.socket, command: int) -> None:
        # An agent that is being stopped still saves files. The supervisor ends when the last process has.
        for number in signal.SIGHUP, signal.SIGINT, signal.SIGTERM:
            signal.signal(number, signal.SIG_IGN)
        (listener,) = socket.recv_fds(launcher, 1, 1)[1]
        if self._unix_sockets:
            call("unshare", namespaces.NETWORK)
        with contextlib.suppress(OSError):  # This makes each call faster, since Linux 6.6.
            fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_SAME_CPU)
        with contextlib.closing(GitBroker(self._git or {})) as broker:
            answer(launcher)
            waiting = select.poll()
            waiting.register(listener, select.POLLIN)
            while waiting.poll()[0][1] != select.POLLHUP:
                with contextlib.suppress(OSError):  # The caller was interrupted, or has ended.
                    _answer_call(listener, broker)


def _add_git_settings(settings: dict[str, str]) -> None:
    """Put git settings in this process's environment, where they outrank the repository's config."""
    count = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
    for number, (key, value) in enumerate(settings.items(), count):
        os.environ.update({f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value})
    os.environ["GIT_CONFIG_COUNT"] = str(count + len(settings))


def _answer_call(listener: int, broker: GitBroker) -> None:
    received = bytearray(_NOTIFICATION.size)
    fcntl.ioctl(listener, _RECEIVE, received)
    call_id, pid, number, *arguments = _NOTIFICATION.unpack(received)
    name, value, error, flags = seccomp.call_name(number), 0, 0, 0
    try:
        result = _new_socket(*arguments[:3]) if name == "socket" else broker.carry_out(pid, name, arguments)
        if isinstance(result, NewFile):
            value = _hand_over(listener, call_id, result)
        elif not result:
            flags = _CONTINUE
    except OSError as failure:
        error = failure.errno or errno.EIO
    fcntl.ioctl(listener, _SEND, _RESPONSE.pack(call_id, value, -error, flags))


def _new_socket(family: int, kind: int, protocol: int) -> NewFile:
    return NewFile(call("socket", socket.AF_UNIX, kind, protocol), bool(kind & socket.SOCK_CLOEXEC))


def _hand_over(listener: int, call_id: int, file: NewFile) -> int:
    """Move an open file to the process that made a call, and return the number that it has there."""
    try:
        request = _ADDED_FILE.pack(call_id, 0, file.fd, 0, os.O_CLOEXEC if file.close_on_exec else 0)
        return call("ioctl", listener, _ADD_FILE, request)
    finally:
        os.close(file.fd)
