"""The lists of built-in tools, in the order in which the model is offered them. Extensions add others."""

import importlib

from gr.agent.permissions.tool_traits import traits_of
from gr.agent.tools.base import Tool


def _import_tools(*names: str) -> list[type[Tool]]:
    """Import tool classes that are named as MODULE.CLASS, so that a new tool takes only one line here."""
    pairs = (name.split(".") for name in names)
    return [getattr(importlib.import_module(f"gr.agent.tools.{module}"), tool) for module, tool in pairs]


CORE_TOOLS = _import_tools(
    "reading.Read",
    "searching.Glob",
    "searching.Grep",
    "editing.Write",
    "editing.Edit",
    "editing.BatchEdit",
    "editing.ApplyPatch",
    "shell.Bash",
    "shell.ReadOutput",
    "shell.StopJob",
    "web.WebFetch",
    "dialogue.TodoWrite",
    "dialogue.AskUserQuestion",
    "dialogue.ExitPlanMode",
)
# Only an agent that runs a graith session gets these.
SESSION_TOOLS = _import_tools(
    "sessions.ListSessions",
    "sessions.SendMessage",
    "sessions.StartSession",
    "sessions.WaitForSessions",
)
# A subagent's policy is read-only, so its shell runs only commands that read.
_SUBAGENT_EFFECTS = "read", "shell", "fetch"
SUBAGENT_TOOLS = [
    tool
    for tool in CORE_TOOLS
    if tool.effect in _SUBAGENT_EFFECTS or traits_of(tool.traits().comes_with).effect in _SUBAGENT_EFFECTS
]
