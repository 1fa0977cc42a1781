"""Runs steps that must finish even if the task that awaits them is cancelled."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar

log = logging.getLogger(__name__)

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


async def finish_despite_cancel(step: Coroutine[Any, Any, _Result]) -> _Result:
    """Await a coroutine, and put off a cancellation of the caller until the coroutine has finished."""
    task = asyncio.create_task(step)
    try:
        return await asyncio.shield(task)
    finally:
        if not task.done():
            await asyncio.wait([task])
            if not task.cancelled() and (error := task.exception()):
                log.warning("a step failed after its caller was cancelled", extra={"error": error})


async def finish_in_thread(
    function: Callable[_Parameters, _Result], /, *args: _Parameters.args, **kwargs: _Parameters.kwargs
) -> _Result:
    """Call a function in a thread, and put off a cancellation of the caller until it has returned.

    With plain `asyncio.to_thread`, a copy could go on writing into a folder that its caller is removing.
    """
    return await finish_despite_cancel(asyncio.to_thread(function, *args, **kwargs))
