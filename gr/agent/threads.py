"""Runs blocking work in threads that neither Esc nor the end of the program has to wait for."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_Result = TypeVar("_Result")

import_lock = (
    threading.Lock()
)  # Hold this for a slow import: two threads that import one package can deadlock.


async def in_thread(work: Callable[[], _Result]) -> _Result:
    """Run `work` in a thread and return its result. A cancellation ends the wait, but not the thread.

    Unlike with `asyncio.to_thread`, a thread that is still running does not delay the program's exit.
    """
    done: Future[_Result] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(work())
        except BaseException as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(done)
