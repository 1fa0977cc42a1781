"""Carries TCP connections between the person's localhost and that of a sandbox's network namespace."""

import contextlib
import resource
import selectors
import socket
import struct
import threading
import time
from collections.abc import Callable
from functools import partial

MAX_CONNECTIONS = 512

_LOOPBACKS = {socket.AF_INET: "127.0.0.1", socket.AF_INET6: "::1"}
_NETLINK, _SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _LISTENING = 16, 4, 20, 0x301, 1 << 10

_MakeSocket = Callable[..., socket.socket]


class PortForwarder:
    """Forwards the session's ports inward and the proxy's port outward, from a process outside the sandbox.

    A port is held outside only while something listens on it inside. So the commands of one session, which
    each have a namespace, compete for a port only as they would with no sandbox.
    """

    def __init__(self, join_namespace: Callable[[], object], ports: range) -> None:
        """Set up forwarding. `join_namespace` moves the calling thread into the sandbox's network."""
        self._join_namespace = join_namespace
        self._ports = ports
        self._selector = selectors.DefaultSelector()
        self._inward: dict[tuple[int, int], socket.socket] = {}
        self._slots = threading.Semaphore(MAX_CONNECTIONS)
        self._diagnostics: socket.socket | None = None
        with contextlib.suppress(OSError):
            self._diagnostics = self._socket_inside(_NETLINK, socket.SOCK_RAW, _SOCK_DIAG)
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    def forward_outward(self, port: int) -> None:
        """Let the sandbox reach this port of the machine's 127.0.0.1, at the same address."""
        connect = partial(_connect, socket.socket, [socket.AF_INET], port)
        self._listen(self._socket_inside, socket.AF_INET, port, connect)

    def serve(self, seconds: float) -> None:
        """Listen outside on the ports that now have a server in the sandbox, and accept for `seconds`."""
        self._follow_servers()
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            for key, _ in self._selector.select(left):
                with contextlib.suppress(OSError):
                    self._accept(*key.data)

    def _follow_servers(self) -> None:
        wanted = {(family, port) for port in self._served_ports() for family in _LOOPBACKS}
        for address in self._inward.keys() - wanted:
            self._selector.unregister(listener := self._inward.pop(address))
            listener.close()
        for family, port in wanted - self._inward.keys():
            connect = partial(_connect, self._socket_inside, [*_LOOPBACKS], port)
            with contextlib.suppress(OSError):  # A port that is taken is tried again next time.
                self._inward[family, port] = self._listen(socket.socket, family, port, connect)

    def _served_ports(self) -> set[int]:
        """Return the session's ports with a server in the sandbox, or all if the kernel cannot tell."""
        if self._ports and self._diagnostics:
            try:
                return _listening_ports(self._diagnostics) & {*self._ports}
            except OSError:
                self._diagnostics = None
        return {*self._ports}

    def _listen(
        self, make_socket: _MakeSocket, family: int, port: int, connect: Callable[[], socket.socket]
    ) -> socket.socket:
        listener = make_socket(family)
        try:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind((_LOOPBACKS[socket.AddressFamily(family)], port))
            listener.listen(MAX_CONNECTIONS)
        except OSError:
            listener.close()
            raise
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ, (listener, connect))
        return listener

    def _accept(self, listener: socket.socket, connect: Callable[[], socket.socket]) -> None:
        client, _ = listener.accept()
        if not self._slots.acquire(blocking=False):
            client.close()
            return
        try:
            threading.Thread(target=self._relay, args=(client, connect), daemon=True).start()
        except RuntimeError:  # The system has no thread to spare.
            client.close()
            self._slots.release()

    def _relay(self, client: socket.socket, connect: Callable[[], socket.socket]) -> None:
        try:
            with contextlib.suppress(OSError), client, connect() as server:
                replies = threading.Thread(target=_copy, args=(server, client), daemon=True)
                replies.start()
                _copy(client, server)
                replies.join()
        finally:
            self._slots.release()

    def _socket_inside(self, *args: int) -> socket.socket:
        """Make a socket in the sandbox's namespace, on a new thread, since a thread cannot come back out."""
        results: list[socket.socket | OSError] = []

        def make() -> None:
            try:
                self._join_namespace()
                results.append(socket.socket(*args))
            except OSError as error:
                results.append(error)

        thread = threading.Thread(target=make)
        thread.start()
        thread.join()
        if isinstance(result := results[0], OSError):
            raise result
        return result


def _connect(make_socket: _MakeSocket, families: list[socket.AddressFamily], port: int) -> socket.socket:
    for family in families:
        server = make_socket(family)
        if server.connect_ex((_LOOPBACKS[family], port)) == 0:
            return server
        server.close()
    raise ConnectionRefusedError


def _copy(source: socket.socket, sink: socket.socket) -> None:
    """Copy one direction of a connection, and pass on its end. An error ends both directions."""
    try:
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
    except OSError:
        for end in source, sink:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def _listening_ports(diagnostics: socket.socket) -> set[int]:
    """Return the TCP ports that are listened on in the network namespace of a netlink socket.

    This asks the kernel, as `ss` does. Reading /proc/net/tcp would walk every connection on the machine.
    """
    ports: set[int] = set()
    for family in _LOOPBACKS:
        request = struct.pack("BB2xI48x", family, socket.IPPROTO_TCP, _LISTENING)
        diagnostics.send(struct.pack("IHH8x", 16 + len(request), _BY_FAMILY, _DUMP_REQUEST) + request)
        data = b""
        while True:
            data = data or diagnostics.recv(1 << 16)
            length, kind, status = struct.unpack_from("IH10xi", data)
            if kind != _BY_FAMILY:
                break
            ports.add(int.from_bytes(data[20:22], "big"))
            data = data[(length + 3) & ~3 :]
        if status < 0:
            raise OSError(-status, "the kernel does not list its sockets")
    return ports
