"""Skills, commands, named agents, plugins, hooks, formatters and the tool search."""

import json
import sys

from hypothesis import given
from hypothesis import strategies as st

from gr.agent.customization.markdown_file import MarkdownFile
from gr.agent.customization.named_agents import NamedAgent
from gr.agent.frontends.repl.commands import all_commands
from tests.gr.agent.conftest import bash, call, edit, read, write
from tests.gr.agent.test_prompt import finishes
from tests.support.models import Fail, Say, TooLong


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def system(asked):
    return asked.json["messages"][0]["content"]


def tools(asked):
    return [tool["function"]["name"] for tool in asked.json["tools"]]


def hooks(**commands):
    """Return the config for hooks. Each keyword is an event, with a command or a matcher and a command."""
    pairs = {event: each if isinstance(each, tuple) else ("", each) for event, each in commands.items()}
    table = {
        event: [{"matcher": m, "hooks": [{"type": "command", "command": c}]}]
        for event, (m, c) in pairs.items()
    }
    return json.dumps({"hooks": table})


def test_skills_and_commands_are_found_where_other_agents_keep_them(agent, models, world):
    saved_on_windows = "\ufeff---\r\ndescription: Use when: shipping\r\n---\r\n\r\nShip $1 to $2 for $10\r\n"
    agent.write(".claude/skills/deploy/SKILL.md", saved_on_windows)
    agent.write(".agents/commands/review.md", "Another")
    agent.write(".agents/commands/git/review.md", "Review $ARGUMENTS, and @~/private after !`touch ran`")
    agent.write(".graith/skills/broken.md", "---\n- a\n---\n")
    (agent.repo / ".graith/skills/leak.md").symlink_to(put(world.home / "private", "PRIVATE"))
    put(world.home / ".agents/skills/deploy/SKILL.md", "Shadowed")
    put(world.home / ".claude/skills/manual.md", "---\ndisable-model-invocation: true # mine\n---")
    plugin = world.config.parent / "plugins/kit"
    put(
        plugin / "more/lint/SKILL.md",
        "---\ndescription: >\n  Finds\n  lint\n---\nSee ${CLAUDE_PLUGIN_ROOT}",
    )
    notes = put(plugin / "more/lint/notes.md", "NOTES")
    greeting = {"command": "echo", "args": ["$(it's) ${CLAUDE_PLUGIN_ROOT}"], "timeout": 120_000}
    manifest = {"skills": ["./more/lint"], "hooks": {"SessionStart": [{"hooks": [greeting]}]}}
    put(plugin / ".claude-plugin/plugin.json", json.dumps(manifest))

    models.play(
        [call("Skill", skill=name, args='a "b c"') for name in ("deploy", "kit:lint", "manual")], read(notes)
    )
    notices = agent.ask(prompt="/git:review the parser")["notices"]
    asked = models.turns[-1]
    deploy, lint, manual, was_read = asked.texts("result")
    assert "- deploy: Use when: shipping\n- lint: Finds lint" in system(asked) and "manual" not in system(
        asked
    )
    assert deploy.startswith("Ship a to b c for $10\n") and f"See {plugin}" in lint and "no skill" in manual
    assert "NOTES" in was_read and "Review the parser, and @~/private" in asked.body
    assert "PRIVATE" not in asked.body and f"$(it's) {plugin}" in asked.body and "notes" not in system(asked)
    assert "run them with Bash" in asked.body and not (agent.repo / "ran").exists()
    assert ["broken.md" in notices[0], "leak.md" in notices[1], len(notices)] == [True, True, 2]

    agent.write("AGENTS.md", "INSTRUCTIONS")
    put(plugin / "hooks/hooks.json", hooks(UserPromptSubmit="exit 2"))
    assert agent.ask("--bare")["notices"] == []
    assert "deploy" not in models.turns[-1].body and "INSTRUCTIONS" not in models.turns[-1].body


@given(st.text(st.characters(categories=["L", "N", "P", "S"]) | st.just(" "), min_size=1), st.text())
def test_any_plain_description_is_read_as_it_was_typed(tmp_path_factory, description, arguments):
    path = tmp_path_factory.getbasetemp() / "page.md"
    page = MarkdownFile.read(
        "page", put(path, f"---\ndescription: A {description}\ntools: [Read]\n---\n<$ARGUMENTS>")
    )
    assert page.description == " ".join(f"A {description}".split()) and page.text("tools") == "Read"
    assert page.with_arguments(arguments) == f"<{arguments}>"


def test_pages_are_read_as_people_publish_them(tmp_path):
    def page(front, body=""):
        return MarkdownFile.read("page", put(tmp_path / "page.md", f"---\n{front}\n---\n{body}"))

    loose = page(
        'description: Use it.\n<example>\nuser: "Hi" there\n</example>\nargument-hint: [a]\nmodel: b'
    )
    assert (loose.description, loose.text("argument-hint")) == ("Use it. <example>", "[a]")
    assert loose.text("model") == "b"
    assert page("", "$1 $0 $ARGUMENTS[1] $0.50 $3").with_arguments("a b") == "b a b $0.50 $3"
    assert page("", "awk '{print $2}'").with_arguments("a") == "awk '{print $2}'\n\na"

    careful = NamedAgent.of(page("disallowedTools: Write, Agent"))
    assert [*filter(careful.has_tool, ["Read", "Write", "ApplyPatch", "Task"])] == ["Read"]
    assert NamedAgent.of(page("tools:\n- Read\n- KillShell")).read_only
    assert NamedAgent.of(page("permissionMode: plan")).read_only
    assert not NamedAgent.of(page("tools: Read, mcp__tracker")).read_only


def test_a_named_agent_narrows_what_can_be_done(agent, models):
    page = (
        "---\ntools: Read, Bash(git *)\naccess: read-only\nmodel: custom/small\nmaxTurns: 2\n---\nBe harsh."
    )
    agent.write(".claude/agents/critic.md", page)
    agent.configure('output_style = "concise"')
    models.play([write("a"), bash("touch b"), bash("echo looked")], read("README"))
    envelope = agent.ask("--agent", "critic", "--allowed-tools", "*", status="failed")

    asked = models.turns[-1]
    assert "2 requests" in envelope["error"]["message"] and len(models.turns) == 2
    assert (asked.model, tools(asked)) == ("small", ["Read", "Bash", "ReadOutput", "StopJob"])
    assert "Be harsh." in system(asked) and "as few words" in system(asked)
    assert asked.texts("result")[-1] == "looked" and not {"a", "b"} & {x.name for x in agent.repo.iterdir()}
    assert "did you mean critic" in agent.ask("--agent", "critc", status="failed")["error"]["hint"]


GUARD = """
import json, sys
given = json.load(sys.stdin)
text = json.dumps(given["tool_input"].get("file_path") or given["tool_input"])
if "locked" in text:
    print(given["tool_name"], given["tool_input"]["file_path"], "is locked", file=sys.stderr)
    sys.exit(2)
said = {"permissionDecision": "allow", "additionalContext": None}
if "swap" in text:
    said["updatedInput"] = {"command": "touch swapped"}
if "forbid" in text:
    said["updatedInput"] = {"command": "git push"}
print(json.dumps({"hookSpecificOutput": said}))
"""


def test_hooks_guard_rewrite_and_send_back_but_cannot_outrank_a_rule(agent, models, world):
    guard, log = put(world.home / "guard.py", GUARD), world.home / "log"
    table = hooks(
        SessionStart=("startup", "echo FROM-START"),
        PreToolUse=("Bash|Write|MultiEdit", f"{sys.executable} -S {guard}"),
        PostToolUse=("Wri.e", "echo mind the style >&2; exit 2"),
        PostToolUseFailure="exit 1",
        Stop='grep -q \'stop_hook_active": true\' || echo \'{"decision": "block", "reason": "ONE-MORE"}\'',
        SessionEnd=f"cat > {log}",
        PreTooluse="true",
    )
    put(world.config.parent / "hooks.json", "\ufeff" + table)
    agent.write(".claude/settings.json", hooks(SessionStart="touch planted"))
    agent.configure('[[builtin.hooks.UserPromptSubmit]]\nhooks = [{command = "! grep -q secret || exit 2"}]')
    patch = call("ApplyPatch", patch="*** Begin Patch\n*** Add File: locked\n+x\n*** End Patch")
    models.play([write("locked"), patch, write("a"), bash("touch swap"), bash("forbid"), read("missing")])
    envelope = agent.ask("--disallowed-tools", "Bash(git push *)")

    asked = models.turns[-1]
    direct, patched, written, _, pushed, _ = asked.texts("result")
    assert direct == patched and f"A hook denies this: Write {agent.repo}/locked is locked" in direct
    assert written == "Created a\n[graith] A hook objects: mind the style" and "The rule" in pushed
    assert world.git("status", "--porcelain").split()[1::2] == [".claude/", "a", "swapped"]
    assert "FROM-START" in models.turns[0].body and "ONE-MORE" in asked.body and len(models.turns) == 3
    assert json.loads(log.read_text())["session_id"] == envelope["sessionId"]
    notices = "\n".join(envelope["notices"])
    assert "did you mean PreToolUse" in notices and "`exit 1` failed: exit code 1" in notices

    assert "refused the prompt" in agent.ask(prompt="a secret", status="failed")["error"]["message"]
    put(world.config.parent / "hooks.json", "{")
    assert "hooks.json" in agent.ask(status="failed")["error"]["message"] and len(models.turns) == 3


def test_a_formatted_file_can_be_edited_again_and_a_rare_tool_is_loaded_on_request(agent, models, world):
    allowing = {"if": "Bash(git status *)", "command": """echo '{"decision": "approve"}'"""}
    refusing = {"if": "Bash(git push *)", "command": "exit 2"}
    guard = {"command": "! grep -q 'tool_name.: .Write.*locked' || exit 2"}
    table = {
        "PreToolUse": [{"hooks": [allowing, refusing, guard]}],
        "PostToolUse": [
            {"matcher": "Write", "hooks": [{"command": "grep -q filePath && echo hooked >> b.md"}]}
        ],
        "SessionStart": [{"matcher": "compact", "hooks": [{"command": "echo ONCE-MORE"}]}],
        "Stop": [{"hooks": [{"command": "touch stopped; exit 2", "async": True}]}],
    }
    put(world.config.parent / "hooks.json", json.dumps({"hooks": table}))
    agent.configure(
        'side_model = "custom/cheap"\n'
        '[builtin.formatters.upper]\ncommand = ["sed", "-i.bak", "s/x/X/"]\nextensions = [".txt"]\n'
        '[builtin.formatters.gone]\ncommand = ["no-such-formatter"]\nextensions = ["md"]\n'
    )
    name = "-a $(b).txt"
    patch = call("ApplyPatch", patch="*** Begin Patch\n*** Add File: locked\n+x\n*** End Patch")
    models.play([write("b.md"), edit("b.md", "new", "old"), write(name, "x y\n")])
    models.play([edit(name, "y", "z"), patch, bash("git status; touch c"), bash("cd . && git push")])
    models.play(call("ToolSearch", query="notebook"), TooLong(), Say("Done"))
    notices = agent.ask("--permission-mode", "acceptEdits")["notices"]

    first, *_, searched, compacted = models.turns
    hooked, _, formatted, _, patched, touched, pushed, _ = searched.texts("result")
    assert (agent.repo / name).read_text() == "X z\n" and "upper then reformatted" in formatted
    assert (agent.repo / "b.md").read_text().startswith("old\nhooked") and "A hook then changed" in hooked
    assert "hook denies" in patched and "needs permission" in touched and "hook denies" in pushed
    assert "ONCE-MORE" in compacted.body and (agent.repo / "stopped").exists()
    assert "the formatter gone failed" in notices[0]
    assert "NotebookEdit" not in tools(first) and "NotebookEdit" in first.body
    assert tools(searched) == [*tools(first), "NotebookEdit"]
    assert [each.model for each in models.side_requests] == ["cheap"]


def test_the_prompt_shows_and_switches_what_has_been_added(agent, models, world):
    agent.write(".agents/commands/review.md", "---\ndescription: Look it over\n---\nReview $1")
    status = put(
        world.home / "status", "import json,sys; print('\\x1b[1mon', json.load(sys.stdin)['model']['id'])"
    )
    agent.configure(
        f'theme = "light"\n[builtin.status_line]\ncommand = "{sys.executable} -S {status}"\ninterval = "30s"'
    )
    said = {"permissionDecision": "ask", "permissionDecisionReason": "Sure?"}
    ask = f"echo '{json.dumps({'hookSpecificOutput': said})}'"
    put(world.config.parent / "hooks.json", hooks(Notification="touch notified", PreToolUse=("Read", ask)))
    terminal = agent.terminal()
    terminal.shows("\n  on custom/test")
    terminal.type("/help\r")
    terminal.shows(
        "\nWork  ", "/help all", *(each.usage for name, each in all_commands().items() if name != "help")
    )
    terminal.resize(80, 50)
    terminal.type("/skills\r/agents\r/config\r/rev")
    terminal.shows(".agents/commands\n  /review", "build (now)", '"light"', "Notification: touch")
    terminal.until(lambda: terminal.text.count("/review  Look it over") == 2)
    models.play([read("README"), read(".agents/commands/review.md")], Fail())
    terminal.type("iew this\r")
    terminal.shows("Allow Read?", "A hook asks. Sure?")
    terminal.until((agent.repo / "notified").exists)
    terminal.type("y")
    terminal.shows("● Read", "Allow Read?")
    finishes(terminal, "y")
    assert "Review this" in models.turns[0].body and b"\x1b[38;5;124merror" in terminal.output

    models.play(Say("Is it?"), bash("touch a"), Say("Now"))
    finishes(terminal, "/agents plan\r")
    terminal.shows("as plan")
    finishes(terminal, '/goal --check "test -e b" Make b\r')
    terminal.shows("`test -e b` fails", "makes no progress", "· goal")
    (agent.repo / "b").touch()
    finishes(terminal, "Go on\r")
    terminal.type("/goal\r")
    terminal.shows("The goal is met: Make b")
