"""Blocking work that Esc, or the end of the program, does not have to wait for."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")

importing = threading.Lock()  # Two threads that import one package can deadlock.


async def in_thread(work: Callable[[], _Result]) -> _Result:
    """Unlike with `asyncio.to_thread`, the thread is a daemon."""
    done: Future[_Result] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(work())
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(done)
