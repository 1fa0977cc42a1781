"""Serves one client's connection. Its requests run one at a time, and terminal input bypasses their queue."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from typing import cast

from graithd.server.authority import Authority, check_piped, check_remote_agent
from graithd.server.routing import Attachment, Call, ServerParts, route_for
from graithd.sessions.sandbox_rules import sanitize_request
from protocol import PROTOCOL_VERSION, __version__
from protocol.errors import GraithError, ProtocolError, from_os_error
from protocol.frames import CONTROL, FrameDecoder, data_frames
from protocol.messages import Error, Handshake, HandshakeErr, HandshakeOk, Message, decode, encode
from protocol.messages.messaging import HUMAN
from protocol.messages.terminal import Flash, Resize, SetColors

log = logging.getLogger(__name__)

HANDSHAKE_TIMEOUT = 10.0
MAX_QUEUED_REQUESTS = 16
CONGESTED_BYTES = 1 << 20

# All connections share this buffer. Otherwise asyncio maps and unmaps 256 KiB for every keystroke.
_READ_BUFFER = memoryview(bytearray(1 << 18))


class ClientConnection(asyncio.BufferedProtocol):
    def __init__(
        self,
        parts: ServerParts,
        authority: Authority,
        connections: set["ClientConnection"],
        piped: bool = False,
    ) -> None:
        self.attachment: Attachment | None = None
        self.congested = False
        self.closed = False
        self.on_close: list[Callable[[], None]] = []
        self.answered = False
        # The current request only waits, so it can be cancelled if the client or the daemon goes.
        self.waiting = False
        self._parts = parts
        self._authority = authority
        self._connections = connections
        self.piped = piped
        self._visitor = False
        self._decoder = FrameDecoder()
        self._call: Call | None = None
        self._requests: deque[Message] = deque()
        self._worker: asyncio.Task[None] | None = None
        self._drained = asyncio.Event()
        self._drained.set()

    @property
    def working(self) -> bool:
        """Whether a request is running that the daemon should let finish before it exits."""
        return self._worker is not None and not self.waiting

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(CONGESTED_BYTES, 0)
        self._connections.add(self)
        self._deadline = asyncio.get_running_loop().call_later(HANDSHAKE_TIMEOUT, self.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed = True
        self._deadline.cancel()
        self._drained.set()
        for callback in self.on_close:
            callback()
        if self.attachment:
            self.attachment.close()
        if not self._worker:
            self._connections.discard(self)
        elif self.waiting:
            self._worker.cancel()

    def get_buffer(self, sizehint: int) -> memoryview:
        return _READ_BUFFER

    def buffer_updated(self, nbytes: int) -> None:
        try:
            for channel, payload in self._decoder.feed(_READ_BUFFER[:nbytes]):
                if not self.closed:
                    self._receive(decode(payload) if channel == CONTROL else payload)
        except ProtocolError as error:
            log.warning("dropped a connection", extra={"error": error})
            self.send(Error.of(error))
            self.close()

    def pause_writing(self) -> None:
        self.congested = True
        self._drained.clear()

    def resume_writing(self) -> None:
        self.congested = False
        self._drained.set()
        if self.attachment:
            asyncio.get_running_loop().call_soon(self.attachment.drained)

    def send(self, message: Message) -> None:
        if not self._transport.is_closing():
            self._transport.write(encode(message))

    def send_output(self, data: bytes) -> None:
        if data and not self._transport.is_closing():
            self._transport.write(data_frames(data))

    async def drain(self) -> None:
        await self._drained.wait()

    def close(self) -> None:
        self.closed = True
        self._transport.close()

    def stop_serving(self) -> None:
        """Take no more requests, because the daemon is exiting.

        The connection stays open, so that the client sees it end only when the daemon has gone.
        """
        self.closed = True
        self._transport.pause_reading()
        self._requests.clear()
        if self._worker and self.waiting:
            self._worker.cancel()

    def _receive(self, item: Message | bytes) -> None:
        if not self._call:
            self._handshake(item)
        elif isinstance(item, bytes | Resize | SetColors | Flash):
            if self.attachment:
                self.attachment.receive(item)
        else:
            self._requests.append(item)
            if len(self._requests) > MAX_QUEUED_REQUESTS:
                self._transport.pause_reading()
            self._worker = self._worker or asyncio.create_task(self._serve_requests(self._call))

    def _handshake(self, item: Message | bytes) -> None:
        if not isinstance(item, Handshake):
            raise ProtocolError("the first message must be a handshake")
        self._deadline.cancel()
        try:
            _check_version(item.version)
            caller = self._authority.identify(item.token)
        except GraithError as error:
            self.send(HandshakeErr(error.code, error.message, error.hint, PROTOCOL_VERSION))
            self.close()
            return
        self._call = Call(*self._parts, self, caller)
        self._visitor, fleet = item.visitor, self._call.fleet
        hello = HandshakeOk(PROTOCOL_VERSION, __version__, str(fleet.settings.path), caller)
        hello.wants_environment = not caller and bool(self._call.scheduling.waiting)
        hello.hosts = [] if caller and fleet.registry.records[caller].sandbox else fleet.settings.hosts()
        self.send(hello)

    async def _serve_requests(self, call: Call) -> None:
        try:
            while self._requests:
                await self._answer(call, self._requests.popleft())
                self.answered = True
                if self.congested:
                    await self.drain()
            if not self.closed:
                self._transport.resume_reading()
        finally:
            self._worker = None
            if self.closed:
                self._connections.discard(self)

    async def _answer(self, call: Call, request: Message) -> None:
        try:
            route = route_for(request)
            own = call.fleet.registry.records.get(call.caller or "")
            # From a partial sandbox of graith's, FIFOs may be the only way to the daemon. Anywhere else,
            # they mean that the agent's own sandbox has confined the command.
            is_partial = own and own.launch and own.launch.sandbox_level == "partial"
            if self.piped and not is_partial:
                check_piped(call.caller, route.through_pipes)
            self._authority.check(call.caller, request, route.rule)
            if self._visitor:
                check_remote_agent(request, route.rule)
            if call.caller is None and (environment := getattr(request, "environment", None)):
                call.fleet.environments.keep(HUMAN, environment)
            elif own and own.sandbox:
                sanitize_request(call.fleet, own.id, request)
            self.waiting = route.waits
            if not (self.waiting and self.closed):
                self.send(await route.handler(call, request))
        except GraithError as error:
            self.send(Error.of(error))
        except OSError as error:
            self.send(Error.of(from_os_error(error)))
        except Exception as error:
            log.exception("a request failed", extra={"request": request.type_name})
            self.send(
                Error("internal", f"the daemon hit a bug: {error!a:.500}", f"see {call.fleet.paths.log}")
            )
        finally:
            self.waiting = False


def _check_version(theirs: int) -> None:
    versions = f"gr speaks protocol {theirs}, and the daemon {PROTOCOL_VERSION}"
    if theirs < PROTOCOL_VERSION:
        raise GraithError("version", f"this gr is out of date ({versions})", "upgrade it")
    if theirs > PROTOCOL_VERSION:
        raise GraithError("version", f"the daemon is out of date ({versions})", "run `gr daemon restart`")
