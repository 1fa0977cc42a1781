"""A day's work, from the first `gr new` to the dashboard, through real terminals."""

from pathlib import Path

import pytest

from graithd.sandbox.embedded import nono_problem

pytestmark = pytest.mark.cold


def test_three_sessions_outlive_their_terminal_and_talk(world, model):
    world.use_default_sandbox()
    world.configure(f'[terminal]\nscreen = "{model}"\n[agents.coder]\ncommand = "sh"')
    window = world.terminal(argv=["/bin/sh"])
    for name in "api", "docs", "tests":
        window.type(f"gr new {name} --agent coder\r")
        window.is_on(name)
        window.type(f"echo {name} > note; echo working on $GRAITH_SESSION_NAME\r")
        window.shows(f"working on {name}")
        window.press("d")
        window.shows(f"[detached from {name}]")
    sessions = world.sessions()
    assert [Path(s["worktree_path"], "note").read_text() for s in sessions.values()] == [
        "api\n",
        "docs\n",
        "tests\n",
    ]
    assert [s["sandboxed"] for s in sessions.values()] == [not nono_problem()] * 3
    assert world.git("status", "--porcelain") == ""

    window.type("gr attach api\r")
    window.shows("working on api")
    for key, name in ("n", "docs"), ("n", "tests"), ("n", "api"), ("p", "tests"), ("l", "api"):
        window.press(key)
        window.is_on(name)
        window.shows(f"working on {name}")
    window.type(
        "gr msg send docs 'the API is ready' >/dev/null; gr status 'sent it' >/dev/null; echo do''ne\r"
    )
    window.shows("done\n$")
    before = window.rows[:-1]
    window.close()

    window = world.terminal("attach", "api")
    window.until(lambda: window.rows[:-1] == before)
    assert [s["pid"] for s in world.sessions().values()] == [s["pid"] for s in sessions.values()]

    dashboard = world.terminal("dashboard", cols=120)
    dashboard.shows("3 running", "app", "api", "docs", "tests", "sent it", "UNREAD")
    window.press("n")
    window.shows("1 unread")
    window.type("GR_AGENT_MODE=0 gr msg inbox; gr msg send human documented\r")
    window.shows("api: the API is ready", '"notified"')
    dashboard.until(lambda: "UNREAD" not in dashboard.text)
    assert "docs: documented" in world.gr("msg", "inbox")

    dashboard.shows("> api")
    dashboard.type("jj")
    dashboard.shows("> tests")
    dashboard.type("s")
    dashboard.shows("Stop tests?")
    dashboard.type("y")
    dashboard.shows("1 stopped", "Stopped tests.")
    dashboard.type("r")
    dashboard.shows("3 running")
    dashboard.type("\r")
    dashboard.is_on("tests")
    dashboard.shows("working on tests")
    dashboard.press("d")
    dashboard.shows("3 running", "> tests")
    dashboard.type("x")
    dashboard.shows("Delete tests?")
    dashboard.type("y")
    dashboard.shows("2 sessions", "Deleted tests.")
    dashboard.type("q")
    assert dashboard.wait() == 0
    assert dashboard.settings == dashboard.first_settings
    assert Path(world.json("restore", "tests")["worktree_path"], "note").read_text() == "tests\n"
