"""Applies the current named agent's prompt and limit on model requests, and the output style.

A named agent is a definition that `/agents` chooses. An output style is the text for the system prompt that
`/style` chooses.
"""

from gr.agent.customization.named_agents import DEFAULT_AGENT
from gr.agent.customization.search_path import look_up
from gr.agent.runtime import Runtime
from gr.agent.tools.base import ToolContext
from gr.agent.tools.extension import Extension
from protocol.errors import GraithError
from protocol.text import counted

_READ_ONLY = "You can only read. Nothing that would change a file will run."


class NamedAgentExtension(Extension):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._steps = 0

    def system_prompt_text(self) -> str:
        runtime = self._runtime
        style_name = runtime.settings.output_style
        style = style_name and runtime.customizations.styles.get(style_name)
        limit = _READ_ONLY if runtime.named_agent.read_only else ""
        return "\n\n".join(filter(None, [runtime.named_agent.prompt, limit, style.body if style else ""]))

    def footer(self) -> str:
        return "" if self._runtime.named_agent is DEFAULT_AGENT else f"as {self._runtime.named_agent.name}"

    def start(self) -> None:
        try:
            if style := self._runtime.settings.output_style:
                look_up("output style", style, self._runtime.customizations.styles)
        except GraithError as error:
            self._runtime.warn(str(error))

    async def before_turn(self, context: ToolContext) -> None:
        self._steps = 0

    async def before_step(self, context: ToolContext) -> None:
        named_agent, self._steps = self._runtime.named_agent, self._steps + 1
        if 0 < named_agent.max_turns < self._steps:
            raise GraithError(
                "budget", f"{named_agent.name} may make {counted(named_agent.max_turns, 'request')} in a turn"
            )
