"""Tests of attaching, through a real PTY."""

import os
import random
import signal

import psutil
import pytest

from protocol.messages.sessions import Colors
from tests.support.waiting import alive, until
from tests.support.world import GR, quoted, script_agent

ALL_ON = "\x1b[?1049h\x1b[?1002;1006h\x1b[?1004h\x1b[?2004h\x1b[?1h\x1b[?25l"
ALL_ON += "\x1b[>5u\x1b[>4;2m\x1b[5 q\x1b]12;red\x07\x1b[41mon"
MODES = [1, 1002, 1004, 1006, 2004]


def state(terminal):
    def read(screen):
        modes = [mode for mode in [*MODES, 25] if screen.mode(mode)]
        return screen.on_alt, modes, screen.kitty_flags, screen.settings(), screen.pen()

    return terminal.look(read)


def attached(world, name="probe", **options):
    terminal = world.terminal("attach", name, **options)
    terminal.is_on(name)
    return terminal


def numbered(start, stop):
    return "".join(f"line {n}\r\n" for n in range(start, stop))


def numbers(terminal):
    return [int(line.split()[1]) for line in terminal.everything if line.startswith("line ")]


def test_keys_reach_the_agent_as_they_were_sent(world):
    probe = world.probe()
    terminal = attached(world)
    terminal.type("a\x03\x1a\x13\x1b[13;2u\x02\x02")
    probe.hears(b"a\x03\x1a\x13\x1b[13;2u\x02")
    terminal.type("\x1b")
    probe.hears(b"a\x03\x1a\x13\x1b[13;2u\x02\x1b")
    terminal.type("\x1b[98;5u\x1b[98;5:3u\x1b[100u")
    assert terminal.wait() == 0
    assert probe.input.endswith(b"\x02\x1b")


def test_megabyte_paste_arrives_byte_for_byte_and_the_prefix_works_after_it(world):
    probe = world.probe()
    terminal = attached(world)
    paste = b"\x1b[200~\x02d" + random.Random(1).randbytes(1 << 20) + b"\x1b[201~"
    terminal.type(paste + b"\x02d")
    assert terminal.wait() == 0
    probe.hears(paste)


@pytest.mark.cold  # It ends while Textual is being imported.
@pytest.mark.parametrize("ending", ["detach", "agent exit", "SIGTERM", "daemon stop", "delete"])
def test_terminal_is_restored_however_the_attach_ends(world, ending):
    probe = world.probe()
    terminal = attached(world)
    plain = state(terminal)
    probe.say(ALL_ON)
    terminal.until(lambda: terminal.rows[0] == "on")
    assert state(terminal)[:3] == (True, MODES, 5)
    {
        "detach": lambda: terminal.press("d"),
        "agent exit": lambda: (probe.exit(3), terminal.shows("r restart"), terminal.type("d")),
        "SIGTERM": terminal.process.terminate,
        "daemon stop": lambda: world.gr("daemon", "stop"),
        "delete": lambda: world.gr("delete", "probe"),
    }[ending]()
    assert terminal.wait() == (128 + signal.SIGTERM if ending == "SIGTERM" else 0)
    assert state(terminal) == plain
    assert terminal.look(lambda screen: screen.region) == (0, 23)
    assert terminal.settings == terminal.first_settings
    assert "detaches" not in terminal.text
    assert ("exited with code 3" in terminal.text) == (ending == "agent exit")
    assert world.daemon()["running"] == (ending != "daemon stop")


def test_modes_go_on_a_switch_and_come_back(world):
    probe = world.probe()
    world.probe("other")
    terminal = attached(world)
    plain = state(terminal)
    probe.say("beneath\r\n" + ALL_ON)
    terminal.shows("on")
    terminal.until(lambda: state(terminal)[0])
    live = state(terminal)
    terminal.press("n")
    terminal.is_on("other")
    assert state(terminal) == plain
    terminal.press("l")
    terminal.is_on("probe")
    assert state(terminal) == live == state(attached(world))
    probe.say("\x1b[?1049lback")
    terminal.until(lambda: terminal.rows[:2] == ["beneath", "back"])


def test_queries_get_exactly_one_reply_attached_or_not(world, model):
    world.configure(f'[terminal]\nscreen = "{model}"')
    probe, replies = world.probe(), b"\x1b[1;1R\x1b[?62;22c"
    probe.say("\x1b[6n\x1b[c")
    probe.hears(replies)
    terminal = attached(world)
    probe.say("\x1b[6n\x1b[c")
    probe.hears(replies * 2)
    terminal.type("x\x02d")
    terminal.wait()
    world.kill()
    probe.say("\x1b[6n\x1b[c")
    probe.hears(replies * 2 + b"x" + replies)


def test_agent_is_told_the_colours_of_the_persons_terminal_from_its_start(world):
    ask = r"stty raw -echo; printf '\033]11;?\007'; head -c 24 | cut -c 6-; sleep 600"
    world.configure(script_agent("asks", ask))
    light = Colors((0, 0, 0), (255, 250, 240))
    world.terminal("new", "a", "--agent", "asks", colors=light).shows("rgb:")
    world.new("b", "--agent", "asks")
    world.shows("b", "rgb:ffff/fafa/f0f0")


@pytest.mark.parametrize(("first", "rest"), [(b"\x1b[3", b"1m\xe4\xbf\xae"), (b"\x1b[31m\xe4", b"\xbf\xae")])
def test_attach_in_the_middle_of_a_sequence_shows_no_garbage(world, first, rest):
    probe = world.probe()
    probe.say(b"start " + first)
    world.shows("probe", "start")
    terminal = attached(world)
    probe.say(rest)
    terminal.until(lambda: terminal.rows[0] == "start 修")
    assert terminal.look(lambda screen: screen.row(0)[0][6].sgr) == "31"


def test_size_follows_the_terminal(world):
    probe = world.probe()
    assert probe.size == (80, 24)
    for terminal_size, agent_size in (
        ((100, 40), (100, 39)),
        ((20, 5), (20, 4)),
        ((0, 0), (80, 23)),
        ((1, 1), (2, 1)),
    ):
        terminal = world.terminal("attach", "probe", cols=terminal_size[0], rows=terminal_size[1])
        until(lambda size=agent_size: probe.size == size and world.info("probe")["attached"] == 1)
        terminal.press("d")
        assert terminal.wait() == 0
    terminal = attached(world)
    terminal.resize(60, 10)
    until(lambda: probe.size == (60, 9))
    terminal.is_on("probe")
    assert probe.input == b""


def test_latest_viewer_to_type_sets_the_size_and_all_keep_seeing(world):
    probe = world.probe()
    large, small = attached(world, cols=100, rows=30), attached(world, cols=40, rows=10)
    until(lambda: probe.size == (40, 9))
    large.type("x")
    until(lambda: probe.size == (100, 29))
    probe.say(numbered(0, 20) + "w" * 90)
    large.shows("line 0", "w" * 90)
    small.until(lambda: small.rows[7:9] == ["line 19", "w" * 40])
    small.is_on("probe")
    large.close()
    until(lambda: probe.size == (40, 9))


def test_history_reaches_the_terminals_scrollback_exactly_once(world, model):
    world.configure(f'[terminal]\nscreen = "{model}"')
    probe = world.probe()
    world.probe("other")
    probe.say(numbered(0, 50))
    world.shows("probe", "line 49")
    window = world.terminal(argv=["/bin/sh"])
    window.type("echo my own; gr attach probe\r")
    window.is_on("probe")
    probe.say(numbered(50, 100))
    window.shows("line 99")
    window.press("n")
    window.is_on("other")
    probe.say(numbered(100, 150))
    world.shows("probe", "line 149")
    window.press("p")
    window.shows("line 149")
    window.press("d")
    window.shows("[detached")
    window.type("gr attach probe\r")
    window.is_on("probe")
    for end, size in (200, (80, 12)), (250, (60, 30)):
        window.resize(*size)
        until(lambda size=size: probe.size == (size[0], size[1] - 1))
        probe.say(numbered(end - 50, end))
        window.shows(f"line {end - 1}")
    world.kill()
    probe.say(numbered(250, 300))
    window.shows("line 299")
    assert numbers(window) == list(range(300))
    assert any(line.endswith("my own") for line in window.everything)
    assert sum("running" in line for line in window.everything) == 1


@pytest.mark.parametrize("on_alt", ["", "\x1b[?1049h"])
def test_history_is_not_repeated_after_the_daemon_dies_while_the_viewer_is_elsewhere(world, model, on_alt):
    world.configure(f'[terminal]\nscreen = "{model}"')
    probe = world.probe()
    world.probe("other")
    terminal = attached(world)
    probe.say(numbered(0, 60) + on_alt + "seen")
    terminal.shows("seen")
    terminal.press("n")
    terminal.is_on("other")
    world.kill()
    probe.say(on_alt.replace("h", "l") + "\r\n" + numbered(60, 120))
    world.shows("probe", "line 119")
    world.kill()
    until(lambda: world.info("other")["attached"])
    terminal.press("p")
    terminal.shows("line 119")
    assert numbers(terminal) == list(range(120))


def test_tab_stops_do_not_follow_a_switch(world):
    first, second = world.probe(), world.probe("other")
    terminal = attached(world)
    first.say("\x1b[3g\x1b[5G\x1bH\ra\tb")
    terminal.shows("a   b")
    terminal.press("n")
    terminal.is_on("other")
    second.say("c\td")
    terminal.shows("c       d")


def test_detach_does_not_wait_for_a_stuck_daemon(world):
    world.probe()
    terminal = attached(world)
    os.kill(world.daemon()["pid"], signal.SIGSTOP)
    terminal.press("d")
    assert terminal.wait() == 0
    assert terminal.settings == terminal.first_settings


@pytest.mark.parametrize(
    "costly", [r"\033[J", r"a\033[65535b", r"\033[99S", r"\033[1;5r\033[10Hbelow the region"]
)
def test_endless_costly_output_leaves_other_sessions_their_turn(world, model, costly):
    flood = f"stty raw; yes \"$(printf '{costly}')\""
    world.configure(f'terminal.screen = "{model}"\n' + script_agent("costly", flood))
    probe = world.probe()
    world.new("costly", "--agent", "costly")
    world.terminal("attach", "costly")
    until(lambda: world.info("costly")["attached"])
    for count in range(1, 11):
        probe.say("\x1b[5n")
        probe.hears(b"\x1b[0n" * count)
    assert world.json("stop", "costly")["sessions"][0]["status"] == "stopped"


def test_bar_shows_the_session_its_mail_and_who_else_needs_attention(world):
    session, other = world.probe().session, world.probe("other")
    terminal = attached(world, cols=120)
    assert f"probe  {session['branch']}  running" in terminal.rows[-1]
    world.gr("msg", "send", "probe", "hello")
    other.exit(1)
    world.gr("rename", "probe", "renamed")
    terminal.shows(" renamed  ", "1 unread", "1 other needs attention")
    world.gr("delete", "other")
    world.gr("rename", "renamed", "alone")
    terminal.shows(" alone  ")
    assert "attention" not in terminal.rows[-1]


def test_bar_on_top_shifts_the_screen_and_the_mouse(world):
    world.configure('[status_bar]\nposition = "top"')
    probe = world.probe()
    terminal = world.terminal("attach", "probe")
    terminal.shows("running")
    probe.say("\x1b[2J\x1b[Hfirst")
    terminal.until(lambda: terminal.rows[1] == "first")
    assert terminal.rows[0].startswith(" probe")
    terminal.type("\x1b[<0;3;2M")
    probe.hears(b"\x1b[<0;3;1M")
    probe.exit(0)
    terminal.shows("r restart")
    terminal.type("d")
    terminal.wait()
    assert "detaches" not in terminal.text


def test_without_a_bar_the_agent_has_every_row_and_keys_come_from_the_config(world):
    world.configure('status_bar.enabled = false\nkeybindings = { prefix = "ctrl+a", detach = "q" }')
    probe = world.probe()
    terminal = world.terminal("attach", rows=30)
    until(lambda: probe.size == (80, 30))
    terminal.type("\x02d\x01n")
    terminal.shows("there is no other session")
    terminal.until(lambda: terminal.text.strip() == "")
    terminal.type("\x01q")
    assert terminal.wait() == 0
    probe.hears(b"\x02d")


def test_prefix_restarts_a_stopped_session_and_never_a_running_one(world):
    pid = world.new("a")["pid"]
    terminal = attached(world, "a")
    terminal.press("r")
    terminal.shows("a is running already")
    assert alive(pid)
    for key in "rR":
        world.gr("stop", "a")
        terminal.shows("stopped", "ctrl+b r restarts")
        terminal.press(key)
        terminal.type(f"echo back-$((1+1))-{key}\r")
        terminal.shows(f"back-2-{key}")


def test_prefix_shell_is_the_persons_and_the_screen_comes_back(world):
    probe = world.probe()
    probe.say("the agent's screen")
    terminal = attached(world)
    terminal.press("s")
    terminal.shows("$")
    terminal.type('[ "$PWD" = "$GRAITH_WORKTREE" ] && gr msg pub -t t hi\r')
    terminal.shows("Published #1")
    terminal.type("exit\r")
    terminal.shows("the agent's screen")
    terminal.type("x")
    probe.hears(b"x")
    assert world.lines("msg", "sub", "-t", "t")[0]["sender_name"] == "human"


def test_attaching_a_session_to_itself_is_refused_also_in_a_circle(world):
    a, b = world.probe("a"), world.probe("b")
    for name, allowed in ("a", False), ("b", True):
        terminal = world.terminal("attach", name, env=a.env)
        terminal.shows("running" if allowed else "self_attach")
    circle = world.terminal("attach", "a", env=b.env)
    assert circle.wait() == 1
    assert circle.settings == circle.first_settings


def test_scroll_mode_pages_and_searches_and_the_screen_comes_back(world, model):
    world.configure(f'[terminal]\nscreen = "{model}"')
    probe = world.probe()
    probe.say("\x1b[31m[bold]needle\x1b[m\r\n" + numbered(0, 200) + "needle two\r\n" + numbered(200, 300))
    world.shows("probe", "line 299")
    terminal = attached(world)
    before = terminal.rows
    terminal.press("[")
    terminal.shows("302/302", "line 299")
    terminal.type("b")
    terminal.shows("279/302", "line 276")
    terminal.type("/")
    terminal.shows("search the history")
    terminal.type("needle\r")
    terminal.shows("needle two")
    terminal.type("n")
    terminal.shows("[bold]needle")
    terminal.type("q")
    terminal.until(lambda: terminal.rows == before)
    assert probe.input == b""


def test_ssh_agent_follows_the_latest_attach(world):
    link = world.probe(env={"SSH_AUTH_SOCK": str(world.root / "old")}).env["SSH_AUTH_SOCK"]
    assert os.readlink(link) == str(world.root / "old")
    attached(world, env={"SSH_AUTH_SOCK": str(world.root / "new")})
    until(lambda: os.readlink(link) == str(world.root / "new"))


def test_stalled_viewer_holds_up_nothing_and_is_repainted(world):
    pytest.importorskip("pyghostty")
    flood = (
        "read go; yes 0123456789012345678901234567890123456789 | head -c 50000000; echo; echo the end; cat"
    )
    world.configure(script_agent("loud", flood))
    world.new("loud", "--agent", "loud")
    terminal = attached(world, "loud")
    daemon = psutil.Process(world.daemon()["pid"])
    before = daemon.memory_info().rss
    terminal.process.send_signal(signal.SIGSTOP)
    world.gr("type", "loud", "go")
    until(lambda: "the end" in world.gr("logs", "loud", "--screen"), timeout=100)
    assert daemon.memory_info().rss - before < 35 << 20
    terminal.process.send_signal(signal.SIGCONT)
    terminal.shows("the end")
    terminal.is_on("loud")


def test_agent_that_never_reads_holds_up_nothing(world):
    world.configure(script_agent("deaf", "stty raw -echo; echo deaf; sleep 600"))
    world.new("deaf", "--agent", "deaf")
    world.shows("deaf", "deaf")
    terminal = attached(world, "deaf")
    terminal.type(b"x" * (9 << 20))
    terminal.shows("input dropped")
    assert world.refused("type", "deaf", "x" * 100_000)["code"] == "input_full"
    terminal.press("d")
    assert terminal.wait() == 0


def test_new_inside_a_terminal_attaches_unless_in_the_background(world):
    terminal = world.terminal(
        argv=["sh", "-c", quoted(GR, "new", "a", "--background") + " && gr new b"], cols=90
    )
    terminal.is_on("b")
    assert terminal.everything[0].startswith("Started a (shell) on tester/graith/a-")
