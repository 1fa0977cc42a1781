"""Holds the daemon's handle on messaging between machines, without importing the code that does it."""

import asyncio
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from graithd.messaging.nats.outbox import Outbox


class NatsState:
    """The outbox for other machines, which exists only while `[messages.nats]` has a URL."""

    def __init__(self) -> None:
        self.outbox: Outbox | None = None
        self.reconfigured = asyncio.Event()  # This is set each time that `[messages.nats]` is applied.
