"""Named agents: a prompt, a model and a set of tools. They narrow what is permitted, and never widen it."""

from dataclasses import dataclass
from pathlib import Path

from gr.agent.library.pages import Page
from gr.agent.permissions.rules import FAMILIES, Rule, split_rules
from protocol.errors import GraithError

_WRITERS = {*FAMILIES[1], "Bash", "*"}
_CLAUDES = "inherit", "haiku", "sonnet", "opus"  # Claude Code's words, which name no provider's model.


@dataclass(frozen=True)
class Persona:
    name: str
    description: str
    prompt: str = ""
    model: str = ""
    read_only: bool = False
    tools: tuple[str, ...] = ()  # Empty is all of them.
    max_turns: int = 0
    path: Path | None = None

    @classmethod
    def of(cls, page: Page) -> "Persona":
        tools = tuple(Rule.parse(each).tool for each in split_rules(page.text("tools")))
        access = page.text("access") or ("read-only" if tools and _WRITERS.isdisjoint(tools) else "full")
        turns, model = page.text("max_turns") or page.text("maxTurns") or "0", page.text("model")
        if access not in ("full", "read-only"):
            raise GraithError("invalid", f"its access is {access!r}, and not full or read-only")
        if not turns.isdecimal():
            raise GraithError("invalid", f"its max_turns is {turns!r}, and not a number")
        model = "" if model in _CLAUDES else model
        return cls(
            page.name, page.description, page.body, model, access != "full", tools, int(turns), page.path
        )

    def admits(self, tool: str) -> bool:
        if self.read_only and tool in FAMILIES[1]:
            return False
        tool = "Task" if tool == "TakeWork" else tool
        return not self.tools or any(Rule(each).allows_all_of(tool) for each in self.tools)


BUILD = Persona("build", "Reads, edits and runs commands.")
OWN = [
    BUILD,
    Persona(
        "plan",
        "Only reads, and works out how to do something.",
        "Study the code, and answer with a plan: the steps, the files that each touches, and the risks.",
        read_only=True,
    ),
    Persona(
        "explore",
        "Only searches and reads, to answer a question about the code.",
        "Find the answer with as few reads as will do. Give it briefly, with each place as path:line.",
        read_only=True,
        tools=("Read", "Glob", "Grep", "Bash", "ReadOutput", "Lsp"),
    ),
]
