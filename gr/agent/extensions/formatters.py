"""Runs the configured formatter on each file that a tool has written."""

import contextlib
from pathlib import Path

from gr.agent.context.contents import fingerprint, read_bytes
from gr.agent.history.entries import ToolCall
from gr.agent.programs import run_program
from gr.agent.runtime import Runtime
from gr.agent.tools.base import ToolContext, ToolOutput
from gr.agent.tools.extension import Extension
from gr.agent.workspace import AgentWorkspace
from protocol.errors import GraithError

FORMAT_TIMEOUT = 30


class Formatters(Extension):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    async def after_call(self, context: ToolContext, call: ToolCall, output: ToolOutput) -> None:
        for path in output.written:
            for name, formatter in self._runtime.settings.formatters.items():
                if path.name.endswith(tuple(f".{each.lstrip('.')}" for each in formatter.extensions)):
                    await self._format(name, formatter.command, path, output)
                    break

    async def _format(self, name: str, command: list[str], path: Path, output: ToolOutput) -> None:
        argv = command if any("{file}" in word for word in command) else [*command, "{file}"]
        workspace = self._runtime.workspace
        try:
            done = await run_program(
                [x.replace("{file}", str(path)) for x in argv], workspace.folder, FORMAT_TIMEOUT
            )
        except (GraithError, OSError) as error:
            self._runtime.warn(f"the formatter {name} failed: {error}")
            return
        if done.code:  # The usual cause is a syntax error, which the model has to mend.
            cause = (done.errors or done.output)[:1000]
            output.text += f"\n{name} could not format {workspace.display_path(path)}: {cause}"
        report_external_change(output, path, f"{name} then reformatted", workspace)


def report_external_change(
    output: ToolOutput, path: Path, description: str, workspace: AgentWorkspace
) -> None:
    """Add a line to a tool's `output` if a formatter or a hook has changed the file that the tool wrote.

    The new content is recorded as read, so the model can edit the file without reading it again.
    """
    with contextlib.suppress(GraithError, OSError):
        now = fingerprint(path, read_bytes(path))
        if any(output.seen.get(name, digest) != digest for name, digest in now.items()):
            output.text += f"\n{description} {workspace.display_path(path)}."
            output.seen |= now
