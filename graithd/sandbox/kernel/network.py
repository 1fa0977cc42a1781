"""Limits a sandboxed command's network, with a network namespace and with nono's proxy.

The proxy and the forwarding of ports run in a companion process, which ends with the command.
"""

import contextlib
import fcntl
import os
import socket
import struct
import time
from collections.abc import Callable
from typing import Any

from graithd.sandbox.kernel import namespaces
from graithd.sandbox.kernel.companion import answer, read_answer, start_companion
from graithd.sandbox.kernel.libc import call
from graithd.sandbox.kernel.refused_hosts import record_refused

PORT_COUNT = 10
POLL_INTERVAL = 0.2

_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 1
_LOCAL_HOSTS = "localhost", "127.0.0.1", "::1", "0.0.0.0"


class NetworkNamespace:
    """A network of the command's own, with a way out through the proxy and a way in to the session's ports.

    Create it before entering any namespace, in the process that lives as long as the command.
    """

    def __init__(self, nono: Any, domains: list[str], refused_file: str, first_port: int | None) -> None:
        self._nono = nono
        self._domains = domains
        self._refused_file = refused_file
        self._ports = range(first_port, first_port + PORT_COUNT) if first_port else range(0)
        self._companion = start_companion(self._serve) if domains or self._ports else None

    def enter(self) -> None:
        """Move this process into a new network namespace, and set the proxy's variables in its environment.

        The process must have just made a user namespace.
        """
        call("unshare", namespaces.NETWORK)
        with socket.socket(type=socket.SOCK_DGRAM) as control:
            fcntl.ioctl(control, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))
        if not self._companion:
            return
        with open("/proc/self/ns/user") as user, open("/proc/self/ns/net") as network:
            socket.send_fds(self._companion, [b"."], [user.fileno(), network.fileno()])
        os.environ.update(read_answer(self._companion, "the network").get("variables", {}))
        if self._domains:
            # A local name in the list means the person's own machine, which only the proxy can reach.
            bypass = ",".join(host for host in _LOCAL_HOSTS if host not in self._domains)
            os.environ.update(NO_PROXY=bypass, no_proxy=bypass)

    def _serve(self, launcher: socket.socket, command: int) -> None:
        from graithd.sandbox.kernel.port_forwarding import PortForwarder

        user, network = socket.recv_fds(launcher, 1, 2)[1]
        # This gives the right to join the network namespace, and is refused once there is a second thread.
        call("setns", user, namespaces.USER)
        forwarder = PortForwarder(lambda: call("setns", network, namespaces.NETWORK), self._ports)
        proxy = _Proxy(self._nono, self._domains, self._refused_file) if self._domains else None
        if proxy:
            forwarder.forward_outward(proxy.port)
        answer(launcher, variables=proxy.variables if proxy else {})
        _serve_until_exit(command, forwarder.serve, proxy)


def start_proxy(nono: Any, domains: list[str], refused_file: str) -> int:
    """Start a proxy that reaches only `domains`, for a command with no network namespace. Return its port.

    This also sets the proxy's variables in this process's environment.
    """

    def serve(launcher: socket.socket, command: int) -> None:
        proxy = _Proxy(nono, domains, refused_file)
        answer(launcher, port=proxy.port, variables=proxy.variables)
        _serve_until_exit(command, time.sleep, proxy)

    started = read_answer(start_companion(serve), "the network")
    os.environ.update(started["variables"], NO_PROXY="", no_proxy="")  # Even loopback needs the proxy.
    return int(started["port"])


class _Proxy:
    """nono's network proxy, which lets through only the allowed hosts. It runs on threads of this process."""

    def __init__(self, nono: Any, domains: list[str], refused_file: str) -> None:
        self._handle = nono.start_proxy(nono.ProxyConfig(allowed_hosts=domains))
        self._refused_file = refused_file
        self.port: int = self._handle.port
        self.variables = dict(self._handle.sandbox_env())

    def record_refusals(self) -> None:
        refusals = [
            (event["target"], event["port"] or 0)
            for event in self._handle.drain_audit_events()
            if event["denial_category"] == "host_denied"
        ]
        if refusals and self._refused_file:
            with contextlib.suppress(OSError):  # A full disk must not take the network away.
                record_refused(self._refused_file, refusals)


def _serve_until_exit(command: int, serve: Callable[[float], None], proxy: _Proxy | None) -> None:
    is_running = True
    while is_running:
        serve(POLL_INTERVAL)
        try:
            os.kill(command, 0)
        except OSError:
            is_running = False
        if proxy:
            proxy.record_refusals()
