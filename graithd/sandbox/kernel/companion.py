"""Starts a process that serves a sandboxed command from outside its sandbox.

A companion is no part of the daemon, and so outlasts it.
"""

import json
import os
import socket
from collections.abc import Callable
from typing import Any


def start_companion(serve: Callable[[socket.socket, int], None]) -> socket.socket:
    """Run `serve` in a detached process, and return a socket that is connected to it.

    `serve` is given the socket's other end, and the id of the calling process.
    """
    command, (ours, theirs) = os.getpid(), socket.socketpair()
    if not (child := os.fork()):
        try:
            os.setsid()
            if not os.fork():
                ours.close()
                os.chdir("/")
                null = os.open(os.devnull, os.O_RDWR)
                for fd in range(3):
                    os.dup2(null, fd)
                serve(theirs, command)
        except Exception as error:  # nono raises several kinds of error, and the launcher reports any.
            answer(theirs, error=str(error))
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    theirs.close()
    return ours


def answer(launcher: socket.socket, **fields: object) -> None:
    """Tell the launcher that the companion is ready, or with the field `error` that it has failed."""
    with launcher:
        launcher.sendall(json.dumps(fields).encode())


def read_answer(companion: socket.socket, name: str) -> dict[str, Any]:
    """Return the fields of a companion's answer. If it has failed, raise an error that calls it `name`."""
    with companion, companion.makefile() as stream:
        fields: dict[str, Any] = json.loads(stream.read() or '{"error": "its process ended"}')
    if "error" in fields:
        raise OSError(f"{name} did not start: {fields['error']}")
    return fields
