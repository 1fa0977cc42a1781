"""Shows the output of the person's status line command below the prompt.

The command runs at an interval, and gets JSON in Claude Code's format on its input.
"""

import asyncio
import json
import re
import time
from collections.abc import Callable

from gr.agent.budget import total_by_unit
from gr.agent.context.compaction import request_tokens
from gr.agent.frontends.repl.state import ReplState
from gr.agent.loop import BuiltinAgent
from gr.agent.programs import run_program
from protocol import __version__
from protocol.errors import GraithError

MAX_ROWS = 5
MIN_INTERVAL = 1.0

_STYLING = re.compile(r"\x1b(?:\[[0-9;:]*m|\]8;[^\x07\x1b]*(?:\x07|\x1b\\))")


class CustomStatusLine:
    def __init__(self, repl: ReplState, on_change: Callable[[], None]) -> None:
        self.rows: list[str] = []
        self._repl = repl
        self._on_change = on_change
        self._began = time.monotonic()

    async def run(self) -> None:
        options = self._repl.factory.options
        command, interval = options.settings.status_line.command, options.settings.status_line.interval
        pause = max(interval, MIN_INTERVAL)
        while command and not options.bare:
            while not (agent := self._repl.agent_if_ready):
                await asyncio.sleep(MIN_INTERVAL / 4)
            try:
                done = await run_program(
                    ["/bin/sh", "-c", command], options.folder, pause, self._command_input(agent)
                )
                text = done.output
                if done.code and not text:
                    text = f"status line: {done.errors or done.code}"
            except GraithError as error:
                text = f"status line: {error}"
            if (rows := [row[:500] for row in _STYLING.sub("", text).splitlines()[:MAX_ROWS]]) != self.rows:
                self.rows = rows
                self._on_change()
            await asyncio.sleep(pause)

    def _command_input(self, agent: BuiltinAgent) -> bytes:
        repl = self._repl
        conversation, workspace = repl.conversation, repl.factory.workspace
        model, used, window = (
            str(agent.model.choice),
            request_tokens(agent.request()),
            agent.model.context_window,
        )
        share = round(100 * used / window) if window else 0
        fields = {
            "session_id": conversation.id,
            "transcript_path": conversation.file and str(conversation.file.path),
            "cwd": str(workspace.folder),
            "version": __version__,
            "model": {"id": model, "display_name": model.partition("/")[2]},
            "workspace": {"current_dir": str(workspace.folder), "project_dir": str(workspace.root)},
            "output_style": {"name": repl.settings.output_style or "default"},
            "cost": {
                "total_cost_usd": total_by_unit(conversation.spent)["dollars"],
                "total_duration_ms": round(1000 * (time.monotonic() - self._began)),
            },
            "context_window": {
                "context_window_size": window,
                "total_input_tokens": used,
                "total_output_tokens": sum(each.output for each in conversation.spent),
                "used_percentage": share,
                "remaining_percentage": max(100 - share, 0),
            },
        }
        return json.dumps(fields).encode()
