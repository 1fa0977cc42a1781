"""Steps that a cancellation must not cut short."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

_Result = TypeVar("_Result")


async def to_the_end(step: Coroutine[Any, Any, _Result]) -> _Result:
    """Await a step. If the caller is cancelled meanwhile, that takes effect only once the step has ended."""
    task = asyncio.create_task(step)
    try:
        return await asyncio.shield(task)
    finally:
        if not task.done():
            await asyncio.wait([task])
