"""Runs a module again in a network that has only loopback."""

import fcntl
import os
import socket
import struct
import sys

from tests.graithd.agents.real_clis.clis import install

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def isolate(module, agents):
    """Install the agents and run the module again with only loopback. Only that second run returns."""
    if "TESTED_AGENTS" not in os.environ:
        for name in agents:
            install(name)
        os.environ["TESTED_AGENTS"] = " ".join(agents)
        unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
        os.execvp("unshare", [*unshare, sys.executable, "-m", module, *sys.argv[1:]])
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
