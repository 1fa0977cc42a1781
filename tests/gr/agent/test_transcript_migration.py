"""State that early transcripts hold only as text is recovered when they are read, and at no other time."""

import json

from gr.agent.history import transcript
from gr.agent.history.entries import Prompt, ToolResult
from tests.gr.agent.conftest import call

START = {"type": "start", "format": "graith-agent", "version": 1, "at": "2026-12-26T10:57:24Z"}
PLAN_ON = "[graith] Plan mode is on. Only read, and change nothing. Then call ExitPlanMode with a plan."


def note(text):
    return {"type": "prompt", "text": text, "typed": False}


def result(tool, text):
    return {"type": "result", "call": "1", "tool": tool, "text": text}


def write_transcript(path, *entries):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{json.dumps(entry)}\n" for entry in (START, *entries)))
    return path


def test_notes_and_tool_searches_get_their_fields(tmp_path):
    path = write_transcript(
        tmp_path / "old.jsonl",
        note(PLAN_ON),
        note("[graith] Plan mode is off."),
        note("[graith] Work unattended until this goal is met: a\nb\nThen prove it with Check."),
        note("[graith] There is no goal any more."),
        {"type": "prompt", "text": PLAN_ON},
        result("ToolSearch", "Now you can call: Lsp, WebSearch\n[graith] From a hook: a, b"),
        result("ToolSearch", "no tool matches that"),
        result("Bash", "Now you can call: Lsp"),
    )
    entries = [*transcript.read(path, print)]
    assert [(each.announces, each.goal) for each in entries if isinstance(each, Prompt)] == [
        *(("plan_on", ""), ("plan_off", ""), ("goal_set", "a\nb"), ("goal_ended", ""), (None, ""))
    ]
    loaded = [each.loaded_tools for each in entries if isinstance(each, ToolResult)]
    assert loaded == [["Lsp", "WebSearch"], [], []]


def test_an_early_transcript_resumes_with_its_loaded_tools_and_plan_mode(agent, models):
    write_transcript(
        agent.transcript("old"),
        {"type": "setup", "folder": str(agent.repo), "planning": True},
        note(PLAN_ON),
        {"type": "reply", "calls": [{"id": "1", "tool": "ToolSearch", "arguments": "{}"}]},
        result("ToolSearch", "Now you can call: NotebookEdit"),
    )
    agent.ask("--resume", "old")
    assert "notebook_path" in models.turns[0].body and models.turns[0].body.count(PLAN_ON) == 1


def test_a_new_transcript_stores_the_fields(agent, models):
    models.play(call("ToolSearch", query="NotebookEdit"))
    agent.ask("--permission-mode", "plan")
    [path] = (agent.home / "conversations").iterdir()
    assert '"announces":"plan_on"' in path.read_text()
    assert '"loaded_tools":["NotebookEdit"]' in path.read_text()
