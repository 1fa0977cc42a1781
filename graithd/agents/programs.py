"""Runs an agent CLI for a short job outside its session's terminal, such as exporting a conversation."""

import asyncio
import contextlib
import signal
from collections.abc import AsyncIterator
from typing import IO

from graithd.agents.adapter import LaunchContext
from graithd.process_groups import signal_group


@contextlib.asynccontextmanager
async def run_agent_program(
    context: LaunchContext, *args: str, stdout: int | IO[bytes] = asyncio.subprocess.PIPE
) -> AsyncIterator[asyncio.subprocess.Process]:
    """Run the agent's program, in its sandbox if it has one, and end it when the block is left."""
    process = await asyncio.create_subprocess_exec(
        *(context.confine(context.env) if context.confine else ()),
        context.program,
        *args,
        stdin=asyncio.subprocess.PIPE,
        stdout=stdout,
        stderr=asyncio.subprocess.DEVNULL,
        cwd=context.cwd,
        env=context.env,
        start_new_session=True,
        limit=16 << 20,
    )
    try:
        yield process
    finally:
        assert process.stdin
        process.stdin.close()  # The end of its input lets the program exit cleanly.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 2)
        if process.returncode is None:
            signal_group(process.pid, signal.SIGKILL)
