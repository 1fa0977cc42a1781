"""Runs the programs that the person has configured: hooks, formatters and the status line."""

import asyncio
import contextlib
import os
import signal
import tempfile
from pathlib import Path
from typing import IO, NamedTuple

from protocol.errors import GraithError

MAX_OUTPUT_BYTES = 100_000  # This many bytes are kept of each output stream.


class ProgramResult(NamedTuple):
    code: int
    output: str
    errors: str


async def run_program(
    argv: list[str], folder: Path, timeout: float, input: bytes = b"", env: dict[str, str] | None = None
) -> ProgramResult:
    """Run a program to its end. On a timeout or a cancellation, kill its whole process group."""
    # The streams are files, since anything that the program leaves in the background would hold a pipe open.
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        given.write(input)
        given.seek(0)
        try:
            process = await asyncio.create_subprocess_exec(
                *argv,
                cwd=folder,
                env=os.environ | (env or {}),
                stdin=given,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        except (OSError, ValueError) as error:
            raise GraithError("failed", f"it could not be started ({error})") from None
        try:
            code = await asyncio.wait_for(process.wait(), timeout)
        except TimeoutError:
            raise GraithError("timeout", f"it was ended after {timeout:g} s") from None
        finally:
            if process.returncode is None:
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
        return ProgramResult(code, _text(out), _text(err))


def _text(file: IO[bytes]) -> str:
    return os.pread(file.fileno(), MAX_OUTPUT_BYTES, 0).decode(errors="replace").rstrip()
