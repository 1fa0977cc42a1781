"""Reads PDFs and spreadsheets in a separate process, since a small file can exhaust memory or time."""

import asyncio
import contextlib
import sys

import msgspec

from gr.agent.context.excerpts import Excerpt, ReadWindow
from protocol.errors import GraithError, received_error

READ_TIMEOUT = 60


async def read_document(name: str, data: bytes, kind: str, window: ReadWindow, sheet: str = "") -> Excerpt:
    asked = msgspec.json.encode([kind, window, sheet])
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-E", "-m", "gr.agent.context.document_reader", asked),
        stdin=asyncio.subprocess.PIPE,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        answer, _ = await asyncio.wait_for(process.communicate(data), READ_TIMEOUT)
    except TimeoutError:
        raise GraithError("too_large", f"{name} took over {READ_TIMEOUT} s to read") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
    if process.returncode:
        raise GraithError("too_large", f"{name} is damaged, or needs over 2 GiB of memory to read")
    found = msgspec.json.decode(answer, type=Excerpt | dict[str, str])
    if isinstance(found, dict):
        raise received_error(found["code"], f"{name} {found['message']}", found["hint"])
    assert isinstance(found, Excerpt)
    return found
