"""Skills, which the model loads when they fit its task; and commands, which the person types."""

import re
from itertools import islice
from pathlib import Path

from gr.agent.history.entries import Prompt
from gr.agent.library.pages import Page
from gr.agent.library.shelves import named
from gr.agent.run import Run
from gr.agent.tools.base import Bench, Offer, Output, Tool
from gr.agent.tools.extension import Extension
from gr.agent.workspace import files_below, real

LONGEST_DESCRIPTION = 300
LONGEST_LISTING = 10_000  # Past this, a skill is only named.
MOST_FILES = 1000


class Skill(Tool):
    """Load a skill's instructions, and then follow them."""

    synonyms = {"name": "skill", "command": "skill", "arguments": "args"}

    skill: str
    args: str = ""

    @property
    def subject(self) -> str:
        return f"{self.skill} {self.args}".strip()

    async def run(self, bench: Bench) -> Output:
        skills = bench.extensions[Skills]
        page = named("skill", self.skill.removeprefix("/"), skills.offered)
        return Output(skills.load(page, self.args), display=page.description[:LONGEST_DESCRIPTION])


class Skills(Extension):
    tools = [Skill]

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def offered(self) -> dict[str, Page]:
        skills = self._run.library.skills.items()
        return {
            name: page for name, page in skills if page.text("disable-model-invocation").lower() != "true"
        }

    def offers(self) -> list[Offer]:
        return super().offers() if self.offered else []

    def briefing(self) -> str:
        if not self.offered or self._run.policy.hides("Skill") or not self._run.persona.admits("Skill"):
            return ""
        lines, room = (
            ["Skills. When one fits the task, load it with Skill before you begin."],
            LONGEST_LISTING,
        )
        for name, page in self.offered.items():
            room -= len(line := f"- {name}: {page.description[:LONGEST_DESCRIPTION]}")
            lines.append(line if room > 0 else f"- {name}")
        return "\n".join(lines)

    async def on_prompt(self, bench: Bench, prompt: Prompt) -> str:
        """As a note, so that an `@path` in a repository's command attaches nothing."""
        typed = re.fullmatch(r"/([\w-]+)(?:\s+(.*))?", prompt.text, re.S)
        if not (typed and (page := self._run.library.typeable.get(typed[1]))):
            return ""
        return f"[graith] /{page.name} stands for this request:\n{self.load(page, typed[2] or '')}"

    def load(self, page: Page, arguments: str) -> str:
        if not (page.path and page.path.name == "SKILL.md"):
            return page.filled(arguments)
        folder = real(page.path).parent
        files = (real(Path(name)) for name in islice(files_below(folder), MOST_FILES))
        self._run.policy.grants.subjects |= {("read", str(x)) for x in files if x.is_relative_to(folder)}
        return f"{page.filled(arguments)}\n\n(Its relative paths begin at {folder}.)"
