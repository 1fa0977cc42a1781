"""Provides skills, which the model loads when they fit its task, and the person's custom slash commands."""

import re
from itertools import islice
from pathlib import Path

from gr.agent.customization.markdown_file import MarkdownFile
from gr.agent.customization.search_path import SKILL_FILE, key_of, look_up
from gr.agent.history.entries import Prompt
from gr.agent.runtime import Runtime
from gr.agent.tools.base import Tool, ToolContext, ToolOffer, ToolOutput
from gr.agent.tools.extension import Extension
from gr.agent.workspace import files_below, real_path

MAX_DESCRIPTION_CHARS, MAX_TOTAL_DESCRIPTION_CHARS = 1024, 10_000
MAX_SKILL_FILES = 1000

_INLINE_COMMAND = re.compile(r"(?<!\S)!`[^`\n]+`|^```!", re.M)
_RUN_THEM = "(The commands marked with ! have not been run. First run them with Bash, for their output.)"


class Skill(Tool):
    """Load a skill's instructions, and then follow them."""

    effect = "none"
    synonyms = {"name": "skill", "command": "skill", "arguments": "args"}

    skill: str
    args: str = ""

    @property
    def subject(self) -> str:
        return f"{self.skill} {self.args}".strip()

    async def run(self, context: ToolContext) -> ToolOutput:
        skills = context.extensions[Skills]
        file = look_up("skill", self.skill.removeprefix("/"), skills.loadable)
        return ToolOutput(skills.load(file, self.args), display=file.description)


class Skills(Extension):
    tools = [Skill]

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    @property
    def loadable(self) -> dict[str, MarkdownFile]:
        """The skills that the model may load by itself, by name."""
        skills = self._runtime.customizations.skills.items()
        return {name: file for name, file in skills if not file.flag("disable-model-invocation", False)}

    def offers(self) -> list[ToolOffer]:
        return super().offers() if self.loadable else []

    def system_prompt_text(self) -> str:
        if (
            not self.loadable
            or self._runtime.policy.hides("Skill")
            or not self._runtime.named_agent.has_tool("Skill")
        ):
            return ""
        max_chars = min(MAX_DESCRIPTION_CHARS, MAX_TOTAL_DESCRIPTION_CHARS // len(self.loadable))
        lines = (f"- {name}: {file.description[:max_chars]}" for name, file in self.loadable.items())
        return "\n".join(["Skills. When one fits the task, load it with Skill before you begin.", *lines])

    async def on_prompt(self, context: ToolContext, prompt: Prompt) -> str:
        """Return the text of a custom command or a skill that the person has typed as `/name`, or else "".

        The text goes to the model beside the prompt and not in its place, so that an `@path` in a
        repository's command attaches no file.
        """
        typed = re.fullmatch(r"/([\w:-]+)(?:\s+(.*))?", prompt.text, re.S)
        commands = self._runtime.customizations.slash_commands if typed else {}
        if not (typed and (file := commands.get(key_of(typed[1], commands)))):
            return ""
        return f"[graith] /{typed[1]} stands for this request:\n{self.load(file, typed[2] or '')}"

    def load(self, file: MarkdownFile, arguments: str) -> str:
        """Return the text of a skill or a custom command, with its arguments filled in.

        For a skill, this also lets the model read the files in the skill's folder without approval. Shell
        commands in the text are left for the model to run, so that they go through the permissions like any
        other.
        """
        text = file.with_arguments(arguments)
        if _INLINE_COMMAND.search(file.body):
            text += f"\n\n{_RUN_THEM}"
        if not (file.path and file.path.name == SKILL_FILE):
            return text
        folder = real_path(file.path).parent
        files = (real_path(Path(name)) for name in islice(files_below(folder), MAX_SKILL_FILES))
        self._runtime.policy.grants.subjects |= {("read", str(x)) for x in files if x.is_relative_to(folder)}
        return f"{text}\n\n(Its relative paths begin at {folder}.)"
