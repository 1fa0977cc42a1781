"""The lists of built-in tools, in the order in which the model is offered them. Extensions add others."""

from gr.agent.permissions.tool_traits import traits_of
from gr.agent.tools import dialogue, editing, reading, searching, sessions, shell, web
from gr.agent.tools.base import Tool
from gr.agent.tools.schemas import offer as offer

CORE_TOOLS: list[type[Tool]] = [
    *(reading.Read, searching.Glob, searching.Grep),
    *(editing.Write, editing.Edit, editing.BatchEdit, editing.ApplyPatch),
    *(shell.Bash, shell.ReadOutput, shell.StopJob, web.WebFetch),
    *(dialogue.TodoWrite, dialogue.AskUserQuestion, dialogue.ExitPlanMode),
]
SESSION_TOOLS: list[type[Tool]] = [
    *(sessions.ListSessions, sessions.SendMessage, sessions.StartSession, sessions.WaitForSessions),
]

# A subagent's policy is read-only, so its shell runs only commands that read.
_SUBAGENT_EFFECTS = "read", "shell", "fetch"
SUBAGENT_TOOLS = [
    tool
    for tool in CORE_TOOLS
    if tool.effect in _SUBAGENT_EFFECTS or traits_of(tool.traits().comes_with).effect in _SUBAGENT_EFFECTS
]
