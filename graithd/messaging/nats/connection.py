"""Makes one connection to the NATS server, and sends and receives batches of messages over it.

A connection never reconnects, because a server that comes back may have lost anything. A fleet has one
JetStream stream, in which each machine writes to a subject of its own.
"""

import asyncio
import contextlib
import os
import ssl
from collections.abc import AsyncIterator, Callable
from typing import Self

import msgspec
import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.js import api
from nats.js.errors import APIError, NotFoundError, ServiceUnavailableError

from graithd.messaging.nats.address import url_without_secrets
from graithd.messaging.nats.credentials import connect_options
from graithd.messaging.nats.wire import (
    BATCH_OVERHEAD,
    VERSION,
    MessageBatch,
    NewerBatchFormat,
    Ranges,
    decode_batch,
)
from protocol.config.schema import Nats
from protocol.errors import GraithError

SERVER_TIMEOUT = 10
MAX_BATCHES_IN_FLIGHT = 32  # A batch holds up to 1 MiB, and a server drops a client that is 64 MiB behind.
# JetStream uses these for an account or server out of room, a message too large, and a full or sealed stream.
_REFUSAL_CODES = {10002, 10023, 10054, 10077, 10109}


class BatchRefused(GraithError):
    """The NATS server has refused to store a batch of messages, as when it is full or the batch too large."""


class NatsConnection:
    """One connection to the NATS server, as the machine named `host`."""

    def __init__(self, settings: Nats, host: str) -> None:
        self.max_batch_bytes = 0  # The bytes of messages that fit in one batch.
        self.retention = 0.0  # The seconds for which the server keeps a batch. 0 is for ever.
        self.lost = asyncio.Event()
        self.fleet, self.host = settings.fleet, host
        self._settings = settings
        self._stream, self._prefix = f"graith-{settings.fleet}", f"graith.{settings.fleet}"
        self._client = Client()
        self._jetstream = self._client.jetstream(timeout=SERVER_TIMEOUT)
        self._error: Exception | None = None
        self._last_seq = 0  # The server's sequence number of the last batch that this machine sent.

    @contextlib.asynccontextmanager
    async def connected(self) -> AsyncIterator[Self]:
        """Connect for the length of the block, and raise any failure of the server as a `GraithError`."""

        async def on_error(error: Exception) -> None:
            self._error = error

        async def on_close() -> None:
            self.lost.set()

        options = await asyncio.to_thread(connect_options, self._settings)
        is_handshake = "tls" in options
        try:
            await self._client.connect(
                url_without_secrets(self._settings),
                name=f"graith {self.host}",
                error_cb=on_error,
                closed_cb=on_close,
                allow_reconnect=False,
                max_reconnect_attempts=1,  # To nats-py, 0 means no limit.
                reconnect_time_wait=0,
                connect_timeout=SERVER_TIMEOUT // 2,
                ping_interval=SERVER_TIMEOUT,
                no_echo=True,
                **options,
            )
            is_handshake = False
            await self._jetstream.account_info()
            yield self
        except (nats.errors.Error, OSError, ValueError) as error:
            raise self._as_graith_error(error, is_handshake) from None
        finally:
            with contextlib.suppress(nats.errors.Error, OSError):
                await asyncio.wait_for(self._client.close(), 1)

    def _as_graith_error(self, error: Exception, is_handshake: bool) -> GraithError:
        server = f"the NATS server {url_without_secrets(self._settings)}"
        if isinstance(error, ServiceUnavailableError) and error.err_code in (None, 10039, 10076):
            hint = "enable it for this account" if error.err_code == 10039 else "start it with --jetstream"
            return GraithError("no_link", f"{server} has no JetStream", hint)
        if isinstance(error, APIError):
            return GraithError("no_link", f"{server} refuses ({error.description})")
        error = self._error or error
        cause = str(error).removeprefix("nats: ").strip("'") or "no answer"
        if "authoriz" in cause.lower():
            hint = "see url, token_file and credentials in [messages.nats]"
            return GraithError("no_link", f"{server} refuses this machine's credentials", hint)
        if isinstance(error, ssl.SSLCertVerificationError):
            message = f"the certificate of {server} is not trusted ({error.verify_message})"
            return GraithError("no_link", message, "see url and tls_ca in [messages.nats]")
        # In TLS 1.3 a server turns down a certificate after the handshake, and its alert is often lost.
        hint = ""
        if is_handshake and isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError):
            hint = "if it asks for this machine's certificate, see tls_cert in [messages.nats]"
        return GraithError("no_link", f"there is no link to {server} ({cause[:300]})", hint)

    async def name_holder(self) -> str | None:
        """Ask whether another connection uses this machine's host name, and return its answer or None.

        The answer is its `Outbox.store_id`, the random id of its message database.
        """
        try:
            answer = await self._client.request(f"{self._prefix}.who.{self.host}", timeout=2)
        except (nats.errors.NoRespondersError, TimeoutError):
            if self._error:  # The server reported an error, such as a permission that this user lacks.
                raise
            return None
        return answer.data.decode(errors="replace")

    async def claim_name(self, store: Callable[[], str]) -> None:
        """Take this machine's host name on the server, and raise `name_in_use` if another machine has it.

        From now on the connection answers other machines' `name_holder` with the result of `store()`.
        """

        async def answer(question: Msg) -> None:
            await question.respond(store().encode())

        # Subscribing comes first, so that two machines that start together cannot both miss the other.
        await self._client.subscribe(f"{self._prefix}.who.{self.host}", cb=answer)
        if await self.name_holder():
            hint = "set messages.nats.host"
            raise GraithError("name_in_use", f"another machine has joined as {self.host}", hint)

    async def open_stream(self) -> int:
        """Create the fleet's JetStream stream if it is missing, and return its oldest sequence number.

        This also reads the server's limits into `max_batch_bytes` and `retention`. A stream that exists keeps
        the settings that its owner gave it.
        """
        try:
            info = await self._jetstream.stream_info(self._stream)
        except NotFoundError:
            subjects, max_age = [f"{self._prefix}.from.*"], float(self._settings.retention)
            info = await self._jetstream.add_stream(name=self._stream, subjects=subjects, max_age=max_age)
        limits = self._client.max_payload, info.config.max_msg_size or -1
        self.max_batch_bytes = min(limit for limit in limits if limit > 0) - BATCH_OVERHEAD
        self.retention = info.config.max_age or 0
        return info.state.first_seq

    async def batch_at(self, seq: int) -> MessageBatch | None:
        return (await self._get(seq, None))[1]

    async def last_message_number(self, host: str, store: str) -> int:
        """Return the number of the last message that the server has from `host`, or 0 if it has none.

        It is also 0 if that message came from a database whose `Outbox.store_id` is not `store`.

        Call this with this machine's own name before `send_batch`. It then also remembers the position of
        this machine's last batch, which the next batch has to name.
        """
        seq, batch = await self._get(None, host)
        if host == self.host:
            self._last_seq = seq
        return batch.through if batch and batch.store == store else 0

    async def is_unknown_host(self, host: str) -> bool:
        """Whether the server has nothing from `host`. False if the server does not answer in two seconds."""
        try:
            return not (await asyncio.wait_for(self._get(None, host), 2))[0]
        except (nats.errors.Error, OSError):
            return False

    async def _get(self, seq: int | None, host: str | None) -> tuple[int, MessageBatch | None]:
        try:
            found = await self._jetstream.get_msg(self._stream, seq, host and f"{self._prefix}.from.{host}")
        except NotFoundError:
            return 0, None
        with contextlib.suppress(NewerBatchFormat):
            return found.seq or 0, decode_batch(found.data or b"")
        return found.seq or 0, None

    async def send_batch(
        self, store: str, through: int, messages: list[bytes], taken: dict[str, Ranges]
    ) -> None:
        """Publish encoded messages, and the receipts `taken`, to the other machines as one NATS message.

        `store` is this machine's `Outbox.store_id`, and `through` is the number of the last message sent so
        far. The server accepts the batch only directly after this machine's last batch, so that none
        overtakes a batch that the server has lost.
        """
        batch = MessageBatch(
            VERSION, os.urandom(8).hex(), store, through, [*map(msgspec.Raw, messages)], taken
        )
        headers = {api.Header.EXPECTED_LAST_SUBJECT_SEQUENCE.value: str(self._last_seq)}
        subject, data = f"{self._prefix}.from.{self.host}", msgspec.msgpack.encode(batch)
        try:
            self._last_seq = (await self._jetstream.publish(subject, data, headers=headers)).seq
        except APIError as error:
            if error.err_code in _REFUSAL_CODES:
                raise BatchRefused("no_link", f"the NATS server refuses it ({error.description})") from None
            raise

    async def receive_batches(self, start: int) -> AsyncIterator[list[tuple[int, str, bytes]]]:
        """Yield lists of (sequence number, host, encoded batch) in order, from sequence number `start` on.

        An empty list is yielded each time that nothing has arrived for `SERVER_TIMEOUT` seconds.
        """
        queue: asyncio.Queue[Msg] = asyncio.Queue()
        config = api.ConsumerConfig(
            deliver_policy=api.DeliverPolicy.BY_START_SEQUENCE,
            opt_start_seq=start,
            ack_policy=api.AckPolicy.ALL,
            ack_wait=3600,
            max_ack_pending=MAX_BATCHES_IN_FLIGHT,
            mem_storage=True,
        )
        subscription = await self._jetstream.subscribe(
            f"{self._prefix}.from.*", stream=self._stream, cb=queue.put, config=config, manual_ack=True
        )
        count = 0
        while True:
            try:
                async with asyncio.timeout(SERVER_TIMEOUT):
                    arrived = [await queue.get()]
            except TimeoutError:
                await subscription.consumer_info()  # Nothing else tells that the stream was deleted.
                yield []
                continue
            arrived += [queue.get_nowait() for _ in range(queue.qsize())]
            if arrived[-1].metadata.sequence.consumer != (count := count + len(arrived)):
                raise ConnectionError("a message was dropped on the way")
            yield [(x.metadata.sequence.stream, x.subject.rpartition(".")[2], x.data) for x in arrived]
            await arrived[-1].ack()
