"""Describes a tool call for an editor to draw: its kind, its files, and its diff or its output."""

import contextlib
import json
import re
from collections.abc import Iterator

from acp import schema

from gr.agent.frontends.acp.channel import text_block
from gr.agent.frontends.code_fence import fenced
from gr.agent.history.entries import ToolCall, storable
from gr.agent.loop import BuiltinAgent
from gr.agent.permissions.tool_traits import traits_of
from gr.agent.workspace import AgentWorkspace
from protocol.errors import GraithError

_HUNK_HEADER = re.compile(r"@@ -\d+(?:,(\d+))? \+\d+(?:,(\d+))? @@")


def start_update(id: str, call: ToolCall, agent: BuiltinAgent, subject: str = "") -> schema.ToolCallStart:
    kind = traits_of(call.tool.rpartition("/")[2]).shown_as  # A subagent's call is named `AGENT/TOOL`.
    start = schema.ToolCallStart(tool_call_id=id, title="", kind=kind)
    # The call's result will say why it is invalid.
    with contextlib.suppress(GraithError, OSError, ValueError, RecursionError):
        tool = agent.tool_runner.toolbox.parse_call(call)
        subject, start.raw_input = tool.subject, json.loads(call.arguments or "{}")
        paths = tool.access(agent.context).paths
        start.locations = [schema.ToolCallLocation(path=storable(str(path))) for path in paths]
    start.title, start.status = storable(f"{call.tool} {subject}".strip()), "in_progress"
    return start


def end_update(
    id: str, success: bool, output: str, diffs: list[schema.FileEditToolCallContent] | None = None
) -> schema.ToolCallProgress:
    status: schema.ToolCallStatus = "completed" if success else "failed"
    return schema.ToolCallProgress(
        tool_call_id=id, status=status, content=[*diffs] if diffs else [code_block(output)]
    )


def code_block(text: str) -> schema.ContentToolCallContent:
    """Return text as a block of code, since editors draw content as Markdown."""
    return schema.ContentToolCallContent(content=text_block(fenced(text)))


def diffs(unified: str, workspace: AgentWorkspace) -> Iterator[schema.FileEditToolCallContent]:
    """Convert a unified diff into ACP edits, each with the old and the new text of one hunk.

    A hunk's end is found by counting its lines, since removing the line `-- x` gives `--- x`, which looks
    like a file header.
    """
    lines, names = iter(unified.split("\n")), {"---": "", "+++": ""}
    for line in lines:
        if not (hunk := _HUNK_HEADER.match(line)):
            names[line[:3]] = "" if line[4:] == "/dev/null" else line[4:]
            continue
        old, new = list[str](), list[str]()
        while (len(old) < int(hunk[1] or 1) or len(new) < int(hunk[2] or 1)) and (row := next(lines, "")):
            if row[0] != "+":
                old.append(f"{row[1:]}\n")
            if row[0] != "-":
                new.append(f"{row[1:]}\n")
        yield schema.FileEditToolCallContent(
            path=storable(str(workspace.path(names["+++"] or names["---"]))),
            old_text="".join(old) if names["---"] else None,
            new_text="".join(new),
        )
