"""The picker and the prefix keys' dialogs, through a real terminal."""

from pathlib import Path

import pytest

from tests.gr.attach.test_attach import ALL_ON, attached, state
from tests.support.puppet import Probe, hook_output
from tests.support.waiting import until


def picture(terminal):
    """Return the cells of every row but the status bar, and the terminal's modes."""
    return terminal.look(lambda screen: [screen.row(y)[0] for y in range(23)]), state(terminal)


@pytest.mark.parametrize("alt_screen", [False, True])
def test_screen_comes_back_exact_and_no_key_reaches_the_agent(world, alt_screen):
    probe = world.probe()
    terminal = attached(world)
    probe.say(f"{ALL_ON if alt_screen else ''}\x1b[5;9H\x1b[1;4;38;5;99m日本 marker\x1b[3;3H")
    terminal.shows("marker")
    before = picture(terminal)
    overlays = {"w": "[All 1]", "c": "Create a", "f": "Fork probe", "a": "Nothing is waiting"}
    for key, text in (overlays | {",": "Rename probe", "x": "Delete probe?", "?": "After ctrl+b"}).items():
        terminal.press(key)
        terminal.shows(text)
        terminal.type("\x1b")
        terminal.is_on("probe")
        terminal.until(lambda: picture(terminal) == before)
    terminal.type("!")
    probe.hears(b"!")


@pytest.mark.cold
def test_bare_gr_offers_to_create_then_attaches_then_picks(world):
    terminal = world.terminal()
    terminal.shows("No sessions yet")
    terminal.type("first\r")
    terminal.is_on("first")
    world.terminal().is_on("first")
    world.new("second")
    terminal = world.terminal()
    terminal.shows("> first")
    terminal.type("n\r")
    terminal.is_on("second")
    terminal.press("w")
    terminal.shows("> second")
    terminal.type("p\r")
    terminal.is_on("first")
    terminal.resize(70, 20)
    terminal.type("while [ \"$(stty size)\" != '19 70' ]; do :; done; echo re''sized\r")
    terminal.shows("resized\n")


@pytest.mark.cold  # The first overlay is asked for while Textual is being imported.
def test_keys_typed_at_once_go_to_the_overlay_and_then_to_the_agent(world):
    probe, other = world.probe(), world.probe("quixy")
    terminal = attached(world)
    terminal.press("/qu\rhellp\x7fo\r")
    other.hears(b"hellp\x7fo\r")
    terminal.press(",renamed\r")
    terminal.shows("Renamed quixy to renamed")
    terminal.press("w")
    terminal.shows("[All 2]")
    terminal.type("\x1b[200~\x1b[31mxy\x1b[201~")
    terminal.press("l")
    terminal.is_on("probe")
    terminal.type("\x02?\x1bhi\x02w\x02d")
    assert terminal.wait() == 0
    probe.hears(b"hi")
    assert other.input == b"hellp\x7fo\r"
    dashboard = world.terminal("dashboard")
    dashboard.shows("> probe")
    dashboard.type("\r there")
    probe.hears(b"hi there")


def test_create_form_keeps_its_text_through_an_error(world):
    world.git("branch", "release")
    world.probe()
    terminal = attached(world)
    terminal.press("cprobe\tpro\t\trelease\t\x1b[200~two\r[b]lines\x1b[201~\r")
    terminal.shows("exists already", "[b]lines")
    terminal.type("\tother\r")
    created = until(lambda: world.sessions().get("other"))
    assert (created["agent"], created["base_branch"], created["repo_name"]) == ("probe", "release", "app")
    assert Probe(world, created).launch["argv"] == ["two\n[b]lines"]
    terminal.is_on("other")


def test_fork_switches_and_delete_says_what_is_unsaved(world):
    worktree = Path(world.probe().session["worktree_path"])
    world.commit(worktree, "done")
    (worktree / "draft").touch()
    terminal = attached(world)
    terminal.press("f\r")
    terminal.is_on("probe-2")
    terminal.press("x")
    terminal.shows("uncommitted changes and 1 unpushed commit", "gr restore probe-2")
    terminal.type("y")
    terminal.shows("[All 1]", "> probe")
    terminal.type("\r")
    terminal.is_on("probe")
    terminal.press("xy")
    assert terminal.wait() == 0
    assert "`gr restore probe` brings it back" in terminal.text
    assert terminal.settings == terminal.first_settings


def test_approvals_are_shown_whole_and_answered(world):
    probe, other = world.probe(), world.probe("other")
    command = other.ask("echo [red]\x1b[2J" + " padding" * 300 + " && rm -rf the-end")
    edit = probe.ask(tool="Edit", file_path="/a.py", old_string="old", new_string="new")
    terminal = attached(world)
    terminal.press("a")
    terminal.shows("probe asks for Edit", "2 of 2", "-old", "+new")
    terminal.type("nnot that\r")
    assert hook_output(edit)["decision"] == {"behavior": "deny", "message": "not that"}
    terminal.shows("echo [red]␛[2J", "more rows", "y allow")
    terminal.type("   ")
    terminal.until(lambda: "more rows" not in terminal.text and "the-end" in terminal.text)
    terminal.type("y")
    assert hook_output(command)["decision"] == {"behavior": "allow"}
    terminal.is_on("probe")
    assert probe.input == b""


def test_jump_goes_to_the_blocked_before_the_idle_and_the_oldest_first(world):
    world.probe()
    terminal = attached(world)
    terminal.press("o")
    terminal.shows("no other session needs you")
    probes = {name: world.probe(name) for name in ("later", "sooner", "idle")}
    for name, report, status in (
        ("idle", "idle", "ready"),
        *((n, "blocked", "question") for n in ("sooner", "later")),
    ):
        probes[name].report(report)
        probes[name].reaches(status)
    for name in "sooner", "later", "idle":
        terminal.press("o")
        terminal.is_on(name)
        probes[name].report("working")
        probes[name].reaches("active")


def test_exit_offers_restart_switch_and_detach(world):
    probe, other = world.probe(), world.probe("other")
    terminal = attached(world)
    probe.say("last words")
    terminal.shows("last words")
    for way_on in (
        lambda: terminal.type("r"),
        lambda: world.gr("restart", "probe"),
        lambda: terminal.type("wj\r"),
    ):
        until(lambda: probe.launch["pid"] == world.info("probe")["pid"])
        probe.exit(3)
        terminal.shows("last words", "probe exited with code 3")
        way_on()
        terminal.until(lambda: "  running" in terminal.rows[-1])
    terminal.is_on("other")
    other.exit(0)
    terminal.shows("other exited with code 0")
    terminal.type("d")
    assert terminal.wait() == 0


def test_overlay_rides_out_a_killed_daemon_and_ends_with_its_window(world):
    probe = world.probe()
    terminal = attached(world)
    terminal.press("w")
    terminal.shows("[All 1]")
    world.kill()
    probe.say("still live")
    terminal.shows("still live")
    terminal.type("q")
    terminal.is_on("probe")
    terminal.press("w")
    terminal.shows("[All 1]")
    terminal.process.terminate()
    terminal.wait()
    assert terminal.settings == terminal.first_settings
    assert state(terminal)[0] is False


def click(terminal, text, times=1):
    y, row = terminal.until(lambda: next(((y, r) for y, r in enumerate(terminal.rows) if text in r), None))
    terminal.type("".join(f"\x1b[<0;{row.index(text) + 1};{y + 1}{edge}" for edge in "Mm" * times))


def test_mouse_and_no_color(world):
    world.new("first")
    world.probe().ask()
    terminal = world.terminal("dashboard", env={"NO_COLOR": "1"})
    terminal.shows("> first", "! approval")
    pens = terminal.look(lambda screen: {cell.sgr for y in range(24) for cell in screen.row(y)[0]})
    assert {code for pen in pens for code in pen.split(";")} <= {"", "1", "2", "7"}
    click(terminal, "probe")
    terminal.shows("> probe")
    click(terminal, "Needs Attention")
    terminal.until(lambda: "first" not in terminal.text)
    click(terminal, "approvals")
    terminal.shows("asks for Bash")
    click(terminal, "esc close")
    terminal.until(lambda: "asks for" not in terminal.text)
    click(terminal, "! approval", times=2)
    terminal.is_on("probe")
    terminal.press("d")
    terminal.shows("[Needs Attention 1]", "> probe")


def test_the_rest_of_a_sentence_does_not_steer_the_exit_screen(world):
    probe = world.probe()
    terminal = attached(world)
    terminal.until(lambda: terminal.type("o") or probe.input)
    probe.exit(1)
    terminal.until(lambda: terminal.type("wdy") or "r restart" in terminal.text)
    terminal.type("wdy")
    assert "probe" in world.sessions()
    assert b"[All" not in terminal.output


def test_exit_under_an_overlay_is_offered_afterwards(world):
    probe = world.probe()
    terminal = attached(world)
    terminal.press("w")
    terminal.shows("[All 1]")
    probe.exit(4)
    terminal.shows("errored (4)")
    terminal.type("q")
    terminal.shows("probe exited with code 4")


def test_terminated_dashboard_puts_the_terminal_back(world):
    terminal = world.terminal("dashboard")
    terminal.shows("No sessions yet")
    terminal.process.terminate()
    terminal.wait()
    assert terminal.settings == terminal.first_settings
    assert state(terminal)[0] is False
