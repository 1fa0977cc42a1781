"""The tools that address the person: a task list, a question, and a plan to approve."""

from typing import Annotated

from msgspec import Meta

from gr.agent.history.entries import TodoItem, TodoList
from gr.agent.tools.base import Tool, ToolContext, ToolOutput, about
from protocol.config.schema import PermissionMode
from protocol.errors import GraithError

_MARKS = {"pending": "☐", "in_progress": "▸", "completed": "✓"}
_APPROVALS: dict[str, PermissionMode] = {
    "Yes, and accept its edits": "acceptEdits",
    "Yes, and ask for each": "default",
}


class _DialogueTool(Tool):
    effect = "none"

    @property
    def is_concurrent(self) -> bool:
        return False


class TodoWrite(_DialogueTool):
    """Replace your task list, which the person sees. Keep one in progress, and mark each once done."""

    shown_as = "think"

    todos: Annotated[list[TodoItem], Meta(max_length=100)]

    async def run(self, context: ToolContext) -> ToolOutput:
        context.conversation.add(TodoList(self.todos))
        left = sum(task.status != "completed" for task in self.todos)
        listing = "\n".join(f"{_MARKS[task.status]} {task.content}" for task in self.todos)
        return ToolOutput(f"{left} of {len(self.todos)} tasks are left.", display=listing)


class AskUserQuestion(_DialogueTool):
    """Ask the person one question, and wait for the answer. They can choose an option or write their own."""

    question: Annotated[str, Meta(min_length=1, max_length=2000)]
    options: Annotated[list[str], Meta(max_length=9)] = []

    @property
    def subject(self) -> str:
        return self.question

    async def run(self, context: ToolContext) -> ToolOutput:
        if not context.person:
            raise GraithError("unattended", "nobody is there to answer", "decide, and say what you assumed")
        return ToolOutput(
            await context.person.answer(self.question, self.options) or "(They gave no answer.)"
        )


class ExitPlanMode(_DialogueTool):
    """Only in plan mode: show the person your plan, and ask to carry it out."""

    shown_as = "switch_mode"

    plan: Annotated[str, about("Markdown.")]

    async def run(self, context: ToolContext) -> ToolOutput:
        if context.policy.mode != "plan":
            raise GraithError("invalid", "plan mode is not on")
        if not context.person:
            raise GraithError("unattended", "nobody is there to approve it", "give the plan as your answer")
        answer = await context.person.answer("Carry out this plan?", [*_APPROVALS, "No"], self.plan)
        if answer not in _APPROVALS:
            return ToolOutput(
                f"Plan mode stays on. The person says: {answer or 'No'}", display="Not approved"
            )
        context.policy.switch_to(_APPROVALS[answer])
        return ToolOutput("The plan is approved, and plan mode is off. Carry it out.", display="Approved")
