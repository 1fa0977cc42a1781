"""Applies the current named agent's prompt and limit on requests, and the output style."""

from gr.agent.customization.named_agents import BUILD
from gr.agent.customization.search_path import named
from gr.agent.runtime import Run
from gr.agent.tools.base import Bench
from gr.agent.tools.extension import Extension
from protocol.errors import GraithError
from protocol.text import counted

_READ_ONLY = "You can only read. Nothing that would change a file will run."


class NamedAgentExtension(Extension):
    def __init__(self, run: Run) -> None:
        self._run = run
        self._steps = 0

    def briefing(self) -> str:
        run = self._run
        style = run.settings.output_style and run.library.styles.get(run.settings.output_style)
        limit = _READ_ONLY if run.persona.read_only else ""
        return "\n\n".join(filter(None, [run.persona.prompt, limit, style.body if style else ""]))

    def footer(self) -> str:
        return "" if self._run.persona is BUILD else f"as {self._run.persona.name}"

    def start(self) -> None:
        try:
            if style := self._run.settings.output_style:
                named("output style", style, self._run.library.styles)
        except GraithError as error:
            self._run.warn(str(error))

    async def before_turn(self, context: Bench) -> None:
        self._steps = 0

    async def before_step(self, context: Bench) -> None:
        persona, self._steps = self._run.persona, self._steps + 1
        if 0 < persona.max_turns < self._steps:
            raise GraithError(
                "budget", f"{persona.name} may make {counted(persona.max_turns, 'request')} in a turn"
            )
