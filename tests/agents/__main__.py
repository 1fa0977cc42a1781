"""Installs agent CLIs, and tests them in a network that has only loopback.

python -m tests.agents NAME... [-- PYTEST OPTION...]
"""

import fcntl
import os
import socket
import struct
import sys
from itertools import takewhile

from tests.agents.clis import install

SIOCSIFFLAGS, IFF_UP = 0x8914, 1

names = list(takewhile(lambda arg: arg != "--", sys.argv[1:]))
if "TESTED_AGENTS" not in os.environ:
    for name in names:
        install(name)
    os.environ["TESTED_AGENTS"] = " ".join(names)
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
    os.execvp("unshare", [*unshare, sys.executable, "-m", "tests.agents", *sys.argv[1:]])
with socket.socket() as any_socket:
    fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
options = sys.argv[len(names) + 2 :]
os.execv(sys.executable, [sys.executable, "-m", "pytest", "-m", "agents", "tests/agents", *options])
