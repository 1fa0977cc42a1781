"""What the model is shown, what a transcript keeps, and the contract of a headless run."""

import json
import signal
from datetime import datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gr.agent.context.compaction import CompactionPlan
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import ModelReply, Prompt, ToolCall, ToolResult
from tests.gr.agent.conftest import bash, call, read, write
from tests.support.models import Fail, Hang, Say, TooLong
from tests.support.waiting import alive, until


def system_prompt(turn):
    return turn.json["messages"][0]["content"]


def test_a_run_streams_its_events_and_ends_with_the_envelope(agent, models):
    models.play([Say("Reading."), read("README")], Say("It says é."))
    *events, result = agent.events(prompt="Audit")
    message = ["message_start", "message_update", "message_end"]
    assert [e["type"] for e in events] == [
        "turn_start",
        *message,
        "tool_start",
        "tool_end",
        *message,
        "turn_end",
    ]
    assert all(datetime.fromisoformat(event["at"]) for event in events)
    assert events[5].keys() == {"type", "id", "name", "success", "durationMs", "denied", "at"}
    assert (events[0]["request"], events[5]["name"], events[-1]["status"]) == ("Audit", "Read", "complete")
    assert (result["type"], result["status"], result["result"]) == ("result", "complete", "It says é.")
    cached = dict.fromkeys(["cacheReadTokens", "cacheWriteTokens", "reasoningTokens"], 0)
    assert result["usage"] == {"inputTokens": 2000, "outputTokens": 200, **cached}
    first = models.turns[0].json
    assert len(json.dumps([first["messages"][0], first["tools"]])) < 35_000 / 3


def test_a_prompt_can_come_on_standard_input(agent, models):
    assert agent.run("Explain", input="\ufeffone\r\ntwo\r\n").stdout == "ok\n"
    assert agent.run("-p", "Explain", input="one\ntwo").stdout == "ok\n"
    assert [turn.texts("prompt") for turn in models.turns] == [["Explain\n\none\ntwo"]] * 2
    for args, input, code, message in [
        ((), " \n", 2, "no prompt"),
        ((), "x" * 300_000, 1, "256 KiB"),
        (("-p", "a", "--allowed-tools", "Read", "Edit"), "", 2, "join rules with commas"),
        (("-p", "a", "--budget", "5"), "", 2, "not a limit"),
        (("-p", "a", "--continue"), "", 1, "no conversation has been held"),
        (("-p", "a", "--resume", "../x"), "", 1, "no conversation id"),
        (("-p", "a", "--add-dir", "none"), "", 1, "not a folder"),
    ]:
        result = agent.run(*args, input=input, cwd=agent.world.home)
        assert (result.returncode, message in result.stderr) == (code, True), result.stderr
    assert len(models.turns) == 2


def test_a_time_limit_aborts_with_124(agent, models):
    models.play(hang := Hang())
    result = agent.run("-p", "Go", "--timeout", "1s", "--output", "json")
    hang.release.set()
    assert (result.returncode, json.loads(result.stdout)["status"]) == (124, "aborted")


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_conversation_survives_a_kill_in_the_middle_of_a_turn(agent, models, number):
    models.play(
        read("README"), [bash(f"echo $$ > pid; kill -{number.value} $PPID; sleep 300"), read("README")]
    )
    result = agent.run("-p", "First", "--allowed-tools", "Bash", "--session-id", "killed")
    if number == signal.SIGTERM:
        assert result.returncode == 143
        until(lambda: not alive(int((agent.repo / "pid").read_text())))
    before = agent.transcript("killed").read_bytes() + b'{"type":"reply","te'
    agent.transcript("killed").write_bytes(before)

    for prompt in "Second", "Third":
        assert agent.ask("--continue", prompt=prompt)["notices"] == []
    assert models.turns[-1].texts("prompt") == ["First", "Second", "Third"]
    assert ["Interrupted" in each for each in models.turns[-1].texts("result")] == [False, True, True]
    assert agent.transcript("killed").read_bytes().startswith(before)


def test_resume_fork_and_no_session(agent, models):
    first = agent.ask("-m", "custom/chosen", prompt="One")["sessionId"]
    other = agent.ask(prompt="Elsewhere", cwd=agent.world.home)["sessionId"]
    fork = agent.ask("--resume", first[:8], "--fork", prompt="Two", cwd=agent.world.make_repo("new"))[
        "sessionId"
    ]
    one, moved, two = models.turns[-1].texts("prompt")
    assert (one, two, models.turns[-1].model) == ("One", "Two", "chosen") and "You now work in" in moved

    assert agent.ask("--continue", "--no-session", "--debug", prompt="Unsaved")["sessionId"] is None
    assert agent.ask("--continue", prompt="Three")["sessionId"] == first
    assert models.turns[-1].texts("prompt") == ["One", "Three"]
    assert {path.stem for path in agent.home.glob("conversations/*")} == {first, other, fork}
    [log] = agent.home.glob("logs/*")
    assert "Unsaved" in log.read_text() and "custom-key" not in log.read_text()
    assert {path.stat().st_mode & 0o077 for path in [agent.home, *agent.home.rglob("*")]} == {0}


def test_a_transcript_that_is_in_use_newer_or_foreign_is_left_alone(agent, models):
    models.play(lambda asked: Say(agent.ask("--resume", "mine", status="failed")["error"]["code"]))
    assert agent.ask("--session-id", "mine")["result"] == "in_use"
    path = agent.transcript("mine")
    good = path.read_text()
    for text, code in (good.replace('"version":1', '"version":2'), "newer_data"), ("{}\n", "damaged_data"):
        path.write_text(text)
        assert agent.ask("--resume", "mine", status="failed")["error"]["code"] == code
        assert path.read_text() == text
    path.write_text(good + "garbage\n")
    assert "is damaged" in agent.ask("--resume", "mine")["notices"][0]


def test_a_transcript_of_the_first_format_still_resumes(agent, models):
    agent.transcript("old").parent.mkdir(parents=True)
    agent.transcript("old").write_bytes(Path(__file__).with_name("transcript-1.jsonl").read_bytes())
    assert agent.ask("--resume", "old")["notices"] == []
    assert "Side reply" in models.turns[0].body and "1\ttext" in models.turns[0].texts("result")


def test_instruction_files_are_read_from_the_root_down(agent, models):
    home = agent.world.home
    (home / "AGENTS.md").write_text("ABOVE-THE-ROOT")
    (home / "private.md").write_text("PRIVATE")
    (home / "config/graith/AGENTS.md").write_text("PERSONAL")
    includes = "@include docs/a.md\r\n@include ../private.md\r\n@include ~/private.md\r\n@include big.md\r\n"
    agent.write("AGENTS.md", f"\ufeff---\r\nFRONT: matter\r\n---\r\nROOT\r\n{includes}")
    (agent.repo / "CLAUDE.md").symlink_to("AGENTS.md")
    for name, text in {
        "docs/a.md": "INCLUDED\n@include ../AGENTS.md",
        "big.md": "BIG " * 20_000,
        ".claude/CLAUDE.md": "DOTTED",
        "src/AGENTS.md": "OVERRIDDEN",
        "src/AGENTS.override.md": "OVERRIDE",
        "src/deep/AGENTS.md": "NESTED",
    }.items():
        agent.write(name, text)

    agent.ask("--append-system-prompt", "APPENDED", cwd=agent.repo / "src")
    message = [word for word in system_prompt(models.turns[0]).split() if word.isupper() and len(word) > 2]
    assert message == ["APPENDED", "PERSONAL", "ROOT", "INCLUDED", "DOTTED", "OVERRIDE"]
    agent.ask("--system-prompt", "Only this.", "--no-instructions")
    assert system_prompt(models.turns[1]) == "Only this."

    agent.write("AGENTS.md", "x" * 40_000)
    agent.ask()
    assert (
        len(system_prompt(models.turns[2])) < 36_000 and system_prompt(models.turns[2]).count("Cut off") == 2
    )


def test_a_nested_file_is_shown_before_its_folder_is_changed(agent):
    agent.write("a/AGENTS.md", "Use tabs.")
    agent.write("b/CLAUDE.md", "Use spaces.")
    agent.write("b/file", "x")
    stopped, written, first, second = agent.results(
        write("a/new"), write("a/new"), read("b/file"), read("b/file")
    )
    assert "Nothing was changed" in stopped and "Use tabs." in stopped and written == "Created a/new"
    assert first.endswith("Use spaces.") and second == "1\tx"


def test_no_edit_of_a_response_goes_before_new_instructions(agent):
    for folder in "ab":
        agent.write(f"{folder}/AGENTS.md", "The same.")
    first, second, other = agent.results([write("a/1"), write("a/2")], write("b/1"))
    assert "The same." in first and "Nothing was changed" in second and "The same." in other


def test_files_are_attached_by_name_and_added_folders_are_read(agent, models):
    (outside := agent.world.home / "outside").mkdir()
    (outside / "file").write_text("OUTSIDE")
    agent.write("two words", "SPACED")
    agent.write("huge", "x" * 200_000)
    (agent.repo / "link").symlink_to(outside / "file")
    result = agent.ask(prompt='Ask me@README about @nobody, @"two words", @huge and @link.')
    assert "SPACED" in models.turns[0].body and "OUTSIDE" not in models.turns[0].body
    assert 'path="README"' not in models.turns[0].texts("prompt")[0]
    assert ["100 KB" in result["notices"][0], "is a link" in result["notices"][1]] == [True, True]
    assert "needs permission" in agent.results(read(outside / "file"), flags=())[0]
    assert agent.results(read(outside / "file"), flags=("--add-dir", outside)) == ["1\tOUTSIDE"]


def test_a_conversation_is_compacted_as_it_nears_its_window(agent, models):
    agent.configure('[builtin.models."custom/test"]\ncontext_window = 1200')
    agent.write("long", "word " * 300)
    models.play([call("TodoWrite", todos=[{"content": "The open task"}]), read("long")])
    events = agent.events(prompt="The request")
    assert [e["type"] for e in events if "compaction" in e["type"]] == ["compaction_start", "compaction_end"]
    [summary] = models.turns[-1].texts("prompt")
    assert all(text in summary for text in ("Side reply", "The request", "The open task"))

    agent.ask("--continue", "--no-auto-compact", prompt="More")
    assert models.turns[-1].texts("prompt") == [summary, "More"] and len(models.side_requests) == 1
    models.play(*[TooLong()] * 4)
    assert agent.ask("--continue", status="failed")["error"]["code"] == "context_exhausted"


def test_a_prompt_or_an_image_that_is_refused_does_not_block_the_conversation(agent, models):
    def picky(asked):
        return (
            Fail() if "image_url" in asked.body else TooLong() if len(asked.body) > 60_000 else Say("Fine.")
        )

    agent.write("shot.png", b"\x89PNG\r\n\x1a\n")
    models.play(*[picky] * 10)
    assert agent.ask(prompt="word " * 20_000, status="failed")["error"]["code"] == "context_exhausted"
    assert agent.ask("--continue")["result"] == "Fine."
    assert "images are left out" in agent.ask("--continue", prompt="See @shot.png")["notices"][0]


MESSAGES = st.one_of(
    st.builds(Prompt, st.text("x", max_size=300)),
    st.builds(
        ModelReply,
        st.just("r"),
        st.lists(st.builds(ToolCall, st.sampled_from("ab"), st.just("T"), st.just("")), max_size=2),
    ),
    st.builds(ToolResult, st.sampled_from("ab"), st.just("T"), st.text("x", max_size=300)),
)


@given(st.lists(MESSAGES, max_size=12), st.integers(10, 1000))
def test_whatever_was_lost_or_compacted_each_call_is_followed_by_its_result(messages, window):
    conversation = Conversation("id", None)
    conversation.add(*messages)
    plan = CompactionPlan.of(conversation.paired_messages(), window)
    conversation.add(plan.summary("summary", []))
    assert conversation.paired_messages()[1:] == plan.kept
    expected = []
    for message in conversation.paired_messages():
        if isinstance(message, ToolResult):
            assert message.call == expected.pop(0)
        else:
            assert not expected
            expected = [each.id for each in getattr(message, "calls", [])]
    assert not expected


@pytest.mark.parametrize(
    ("flags", "requests", "message"),
    [
        (["--budget", "4k"], 3, "4,000 tokens"),
        (["--budget", "$2"], 2, "$2.00"),
        (["--max-turns", "1"], 1, "1 turn"),
        (["--budget", "2s"], 5, "2s"),
    ],
)
def test_a_budget_holds_for_the_conversation_across_runs(agent, models, flags, requests, message):
    agent.configure("[prices.test]\ninput = 1000\noutput = 0")
    models.play(*(read("README", limit=n) for n in range(1, 5)), bash("sleep 300"))
    for resuming in [], ["--continue"]:
        error = agent.ask("--allowed-tools", "Bash", *flags, *resuming, status="failed")["error"]
        assert error["code"] == "budget" and message in error["message"]
        assert len(models.turns) == requests or flags[1] == "2s"


def test_a_daily_budget_is_shared_by_all_conversations(agent, models):
    agent.configure("[builtin.daily_budget]\nturns = 2\ndollars = 1")
    assert "has no known price" in agent.ask()["notices"][0]
    agent.ask("--no-session")
    assert "today's budget of 2 turns" in agent.ask(status="failed")["error"]["message"]
    assert len(models.turns) == 2
