"""The interactive agent, in a real terminal. A start costs seconds, so each test covers many steps."""

import base64
import json
import re
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gr.agent.frontends.repl.markdown import split_finished
from tests.gr.agent.conftest import bash, call, edit, write
from tests.support.models import Cut, Hang, Say
from tests.support.waiting import alive, until

ESC = "\x1b"


def states(terminal):
    return re.findall(r"\x1b]7501;state=(\w+(?::kind=\w+)?)", terminal.output.decode(errors="replace"))


def finishes(terminal, keys):
    """Type keys, and wait for the work that they start or unblock to end."""
    before = len(states(terminal))
    terminal.type(keys)
    terminal.until(lambda: states(terminal)[before:][-1:] in (["done"], ["idle"], ["error"]))


def test_the_dialog_takes_each_of_its_answers(agent, models):
    terminal = agent.terminal(rows=50)
    models.play(edit("README", "text", "better"), bash("touch a"), bash("touch a"), bash("git tag one"))
    models.play([bash("touch b"), write("c")])
    terminal.type("Go\r")
    terminal.shows("Allow Edit?", "1 -text", "1 +better")
    terminal.type("y")
    terminal.shows("Allow Bash?", "touch a")
    terminal.type("Y")
    terminal.shows("Always: Bash(git tag *)")
    terminal.type("p")
    terminal.shows("touch b", "Always: Bash(touch *)")
    terminal.type("n")
    terminal.shows("Denied.")
    finishes(terminal, "use another name\r")

    assert agent.world.git("status", "--porcelain").split() == ["M", "README", "??", "a"]
    denied, skipped = models.turns[-1].texts("result")[-2:]
    assert "use another name" in denied and "Not run" in skipped
    assert json.loads((agent.home / "permissions.json").read_text())["projects"] == {
        str(agent.repo): ["Bash(git tag *)"]
    }
    assert states(terminal)[:4] == ["idle", "working", "blocked:kind=permission", "working"]

    models.play(write("c"), call("AskUserQuestion", question="Which?", options=["Red", "Blue"]))
    models.play(call("ExitPlanMode", plan="**Write** c"), write("c"))
    terminal.type("/plan Think\r")
    terminal.shows("Which?", "2  Blue")
    terminal.type("2\r")
    terminal.shows("Write c", "Carry out this plan?")
    finishes(terminal, "1\r")
    refused, answered, _, written = models.turns[-1].texts("result")[-4:]
    assert "Plan mode allows only" in refused and (answered, written) == ("Blue", "Created c")
    terminal.shows("acceptEdits · custom/test")

    models.play(bash("touch d"))
    terminal.type("More\r")
    terminal.shows("Allow Bash?")
    finishes(terminal, ESC)
    terminal.type("\x04")
    assert terminal.wait() == 0 and not (agent.repo / "d").exists()
    assert states(terminal)[-1] == "clear" and terminal.settings == terminal.first_settings


@pytest.mark.cold  # The test types while the agent's libraries load.
def test_it_streams_takes_typing_ahead_and_is_interrupted(agent, models):
    terminal = agent.terminal("--allowed-tools", "Bash", "First")
    rows = "".join(f"- item {n}\n" for n in range(40))
    models.play(
        Cut(
            f"# Title\n\n{rows}\nSome `code`\n\x1b]0;x\x07 <http://x/%1b%5d0;y%07> so far",
            over := threading.Event(),
        )
    )
    terminal.shows("so far")
    assert sum(" • item" in line for line in terminal.everything) == 40 and "Title" in terminal.everything
    terminal.type("!ls\rqueued\rdraft")
    terminal.shows("> queued (queued)")
    finishes(terminal, ESC)
    over.set()
    terminal.shows("Some code ␛]0;x␇ http://x/␛]0;y␇", "Not run: !ls", "❯ queued\n  draft")
    assert b"\x1b]0;" not in terminal.output

    waiting = bash("until [ -e go ]; do sleep 0.01; done")
    models.play(waiting, bash("echo $$ > pid; sleep 300"))
    terminal.type("\x03one\\\rtwo\x1b\rthree @READ")
    terminal.shows("  README")
    terminal.type("\t\r")
    terminal.shows("Bash until")
    terminal.type("meanwhile\r")
    terminal.shows("(queued)")
    agent.write("go", "")
    pid = int(until(lambda: (agent.repo / "pid").exists() and (agent.repo / "pid").read_text()))
    finishes(terminal, "\x03")
    assert not alive(pid)
    attached = 'one\ntwo\nthree @README\n\n<file path="README">\ntext\n</file>'
    assert (
        models.turns[-1].texts("prompt") == ["First", attached, "meanwhile"]
        and "so far" in models.turns[-1].body
    )

    # Neither a sentence nor a paste answers a dialog.
    models.play(write("x"))
    terminal.type("\x1b[A")
    terminal.shows("❯ meanwhile")
    terminal.type("\r")
    terminal.shows("Allow Write?")
    terminal.type("add yap\r\x1b[200~y\x1b[201~\r")
    terminal.shows("then Enter")
    finishes(terminal, ESC)
    terminal.shows("❯ add yapy")
    assert not (agent.repo / "x").exists() and not (agent.home / "permissions.json").exists()
    terminal.type("\x03/plan\r")
    terminal.shows("Plan mode is on.")
    terminal.process.terminate()
    assert terminal.wait() == 143 and terminal.settings == terminal.first_settings
    assert "Plan mode allows only" in agent.results(write("x"), flags=["--continue"])[-1]


def test_with_no_key_it_is_set_up_and_each_command_works(agent, models):
    agent.world.configure()
    del agent.world.env["CUSTOM_BASE_URL"], agent.world.env["CUSTOM_API_KEY"]
    terminal = agent.terminal("Hello", cols=120, rows=50)
    models.play(Say("Hello to you"))
    for question, answer in (
        ("Which provider?", "custom"),
        ("address of", f"{models.url}/v1"),
        ("API key", "s3cret"),
    ):
        terminal.shows(question)
        terminal.type(f"{answer}\r")
    terminal.shows("Which model of custom?", "small-model")
    finishes(terminal, "large-model\r")
    assert (models.turns[0].model, models.turns[0].headers["authorization"]) == (
        "large-model",
        "Bearer s3cret",
    )
    assert (agent.home / "providers.json").stat().st_mode & 0o777 == 0o600
    assert b"s3cret" not in terminal.output

    for line, shown in {
        "/help": "/compact [FOCUS]",
        "/modle": "did you mean model?",
        "/model custom/small-model": "The model is custom/small-model.",
        "/effort high": "custom/small-model · high",
        "/permissions deny Bash(rm *)": "Deny  Bash(rm *)",
        "/context": "of 128,000 tokens are used",
        "/cost": "1,000 tokens, 0 of them from the cache",
        "/budget 50k": "1,100 tokens of 50,000 tokens (2%)",
        "/status": "custom/small-model (chat API)",
        "!echo changed | tee README": "  changed",
        "/diff": "1 +changed",
        "/copy": "clipboard",
        "/export talk.md": "Wrote talk.md.",
        "/export README": "File exists",
        "/init": "\nok\n",
        "/compact the tests": "Compacted",
        "/clear": "This is a new conversation.",
        "/resume": "ago  Hello",
    }.items():
        terminal.type(f"{line}\r")
        terminal.shows(shown)
    assert base64.b64encode(b"Hello to you") in terminal.output
    assert "## Agent\n\nHello to you" in (agent.repo / "talk.md").read_text()
    assert models.turns[1].model == "small-model" and "tee README\\nchanged" in models.turns[1].body
    assert "Write an AGENTS.md" in models.turns[1].body and "the tests" in models.side_requests[0].body
    finishes(terminal, "1\r")
    models.play(hang := Hang())
    terminal.type("Again\r")
    until(lambda: len(models.turns) == 3)
    assert "Side reply" in models.turns[2].body
    terminal.type("/exit\r")
    assert terminal.wait() == 0 and "gr agent --resume" in terminal.text
    hang.release.set()
    agent.ask()
    assert models.turns[-1].model == "large-model" and not [*agent.world.paths.data.glob("daemon.*")]


@given(
    st.lists(
        st.sampled_from(["a", " ", "\n", "\n\n", "```", "- ", "# ", "|", "---", "> ", "\r"]), max_size=20
    )
)
def test_splitting_markdown_as_it_streams_loses_nothing(pieces):
    blocks, rest = [], ""
    for piece in pieces:
        finished, rest = split_finished(rest + piece)
        blocks.append(finished)
    assert "".join([*blocks, rest]).replace("\n", "") == "".join(pieces).replace("\n", "")
