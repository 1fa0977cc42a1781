import asyncio
from types import SimpleNamespace

import pytest

from gr.agent.extensions.goal import Goal, Goals
from gr.agent.frontends.repl.commands import find
from gr.agent.history.conversation import Conversation
from gr.agent.history.entries import Prompt
from protocol.errors import GraithError
from tests.gr.agent.conftest import bash, call, write
from tests.support.models import Say

ANYTHING = "--allowed-tools", "*"


def check(command):
    return call("Check", command=command)


def tasks(status):
    return call("TodoWrite", todos=[{"content": "Make it", "status": status}])


def test_it_goes_on_until_the_tasks_are_done_and_the_check_has_passed_after_the_last_edit(agent, models):
    claim, passing = Say("All done!"), "grep -q 'go|od' a 2>&1 && test -s a"
    models.play(tasks("in_progress"), claim, tasks("completed"))
    models.play([check("true"), check("make || true"), check("false | cat"), check(passing)], claim)
    models.play(
        [write("a", "go|od"), check(passing), bash("echo more >> a")], claim, check(passing), Say(" ")
    )
    envelope = agent.ask("--until-done", *ANYTHING)

    assert envelope["goal"] == {"met": True, "check": passing, "tasksLeft": 0, "rounds": 3}
    assert [notice.partition(": ")[2] for notice in envelope["notices"]] == [
        "1 task still open",
        "no check has passed",
        f"files have changed since `{passing}` passed",
    ]
    vacuous, masked, piped = models.turns[-1].texts("result")[2:5]
    assert "proves nothing" in vacuous and "hide a failure" in masked and "hide a failure" in piped


def test_with_no_progress_it_fails_and_a_resumed_goal_runs_nothing_unasked(agent, models):
    envelope = agent.ask("--check", "echo ran >> ../ran; echo WHY; false", status="failed")
    assert (envelope["error"]["code"], envelope["goal"]["met"], len(models.turns)) == (
        "no_progress",
        False,
        3,
    )
    assert "WHY\nExit code 1" in models.turns[-1].texts("prompt")[-1]

    models.play(check("touch ../ran"))
    envelope = agent.ask("--continue", status="failed")
    assert envelope["error"]["code"] == "no_progress" and "Check was denied" in envelope["notices"][0]
    assert (agent.repo.parent / "ran").read_text() == "ran\n" * 3


def test_edits_that_lead_nowhere_end_too(agent, models):
    assert agent.run("-p", "Go", "--check", "").returncode == 2
    models.play(*[step for number in range(25) for step in (write(f"try{number}"), Say("Done"))])
    assert agent.ask("--check", "false", *ANYTHING, status="failed")["goal"]["rounds"] == 19


def test_the_persons_check_is_read_whole_and_outlasts_a_rewind():
    goals = Goals(SimpleNamespace(options=SimpleNamespace(until_done=False)))
    repl = SimpleNamespace(factory=SimpleNamespace(extensions={Goals: goals}))
    repl.conversation, rewound = Conversation("a", None), Conversation("b", None)
    for text in r'--check "grep \"x\" f" go', '--check " " go', 'go --check "make test"':
        with pytest.raises(GraithError, match="--check comes first"):
            asyncio.run(find("goal").run(repl, text))
    assert asyncio.run(find("goal").run(repl, "--check 'make test' mend --check")) == "mend --check"
    rewound.add(Prompt(goals.goal.note, typed=False, announces="goal_set", goal=goals.goal.text))
    goals.adopt(rewound)
    assert goals.goal == Goal("mend --check", "make test")
