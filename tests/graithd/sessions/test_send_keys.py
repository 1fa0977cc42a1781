"""Messages that wake agents, `gr wait`, `gr interrupt`, `gr events` and notifications."""

import json

from graithd.flows.messages.announce import ANNOUNCEMENT
from tests.support.waiting import until

TYPED = f"{ANNOUNCEMENT}\r".encode()
RECORD = (
    """[notifications]\ncommand = 'echo "$GRAITH_EVENT|$GRAITH_SESSION_NAME|$GRAITH_MESSAGE" >> ~/told'\n"""
)


def send(world, name="probe", *flags, **options):
    return world.json("msg", "send", name, "$(secret)", *flags, **options)["messages"][0]["notified"]


def told(world, count):
    file = world.home / "told"
    until(lambda: file.exists() and len(file.read_text().splitlines()) >= count)
    return [line.split("|") for line in file.read_text().splitlines()]


def ready(world, name="probe"):
    probe = world.probe(name)
    probe.report("idle")
    probe.reaches("ready")
    return probe


def test_message_is_announced_by_one_fixed_line(world):
    probe = ready(world)
    assert send(world, "probe", "--quiet") == "quiet"
    assert send(world) == "typed"
    probe.hears(TYPED)


def test_messages_wait_for_a_turn_and_a_dialog_and_outlast_the_daemon(world):
    probe = world.probe()
    for state, status in ("working", "active"), ("blocked", "question"):
        probe.report(state)
        probe.reaches(status)
        assert send(world) == "queued"
    world.kill()
    assert probe.input == b""
    probe.report("done")
    probe.hears(TYPED)


def test_screen_that_no_rule_knows_gets_no_keys(world):
    world.configure(probe='ready_pattern = "> $"')
    probe = ready(world)
    probe.say("Wipe the disk? (press any key)")
    world.shows("probe", "Wipe")
    assert send(world) == "queued"
    assert probe.input == b""
    probe.say("\r\n> ")
    probe.hears(TYPED)


def test_message_waits_for_a_draft(world):
    probe = ready(world)
    terminal = world.terminal("attach", "probe")
    terminal.is_on("probe")
    terminal.type("half a")
    probe.hears(b"half a")
    assert send(world) == "queued"
    assert world.refused("type", "probe", "more")["code"] == "draft"
    terminal.type(" sentence\r")
    probe.hears(b"half a sentence\r" + TYPED)


def test_message_that_was_read_meanwhile_is_not_announced(world):
    probe = world.probe()
    probe.report("working")
    probe.reaches("active")
    send(world)
    world.gr("msg", "inbox", env=probe.env)
    probe.report("done")
    probe.reaches("ready")
    world.gr("type", "probe", "next")
    probe.hears(b"next\r")


def test_shell_and_unknown_agent_get_no_keys_and_the_person_is_told(world):
    world.configure(RECORD)
    probe = world.probe()
    world.new("shell")
    world.gr("type", "shell", r"printf '\033]7501;state=idle\a'")
    world.gr("wait", "shell", "--timeout", 20)
    assert (send(world), send(world, "shell")) == ("queued", "queued")
    assert sorted(line[:2] for line in told(world, 2)) == [["undelivered", "probe"], ["undelivered", "shell"]]
    assert probe.input == b""
    assert "[graith]" not in world.gr("logs", "shell")


def test_agents_cannot_wake_each_other_without_end(world):
    world.configure("[messages]\nmax_wakes = 2")
    ping, pong = ready(world, "ping"), ready(world, "pong")
    assert send(world, "pong", env=ping.env) == "typed"
    assert send(world, "ping", env=pong.env) == "typed"
    world.gr("wait", "ping", "pong", "--timeout", 20)
    assert send(world, "pong", env=ping.env) == "queued"
    assert world.refused("type", "pong", "hello", env=ping.env)["code"] == "too_many_wakes"
    assert pong.input == TYPED
    world.gr("type", "ping", "go on")
    assert send(world, "pong", env=ping.env) == "typed"


def test_wait_for_all_any_or_text(world):
    ready(world, "quick")
    slow = world.probe("slow")
    slow.report("working")
    assert [s["name"] for s in world.json("wait", "quick", "slow", "--any")["sessions"]] == ["quick"]
    assert "slow" in world.refused("wait", "quick", "slow", "--timeout", "200ms")["message"]
    both, text = world.start("wait", "quick", "slow"), world.start("wait", "slow", "--text", r"^\d+ passed")
    world.kill()
    assert (both.poll(), text.poll()) == (None, None)
    slow.say("12 passed")
    slow.report("done")
    assert (both.wait(20), text.wait(20)) == (0, 0)


def test_wait_gives_up_on_a_session_that_ends(world):
    world.probe().exit(3)
    assert world.json("wait", "probe", "--for", "stopped")["sessions"][0]["exit_code"] == 3
    assert world.refused("wait", "probe")["code"] == "not_reached"
    assert world.refused("wait", "probe", "--text", "(")["code"] == "usage"


def test_type_waits_for_the_turn_that_it_begins(world):
    probe = world.probe()
    assert world.refused("type", "probe", "go", "--wait")["code"] == "state_unknown"
    probe.report("working")
    probe.reaches("active")
    typing = world.start("type", "probe", "go", "--wait")
    probe.hears(b"go\r")
    assert typing.poll() is None
    probe.report("done")
    assert typing.wait(20) == 0


def test_interrupt_leaves_an_agent_at_its_prompt_alone(world):
    probe = ready(world)
    world.gr("interrupt", "probe")
    probe.report("working")
    probe.reaches("active")
    world.gr("interrupt", "probe")
    probe.hears(b"\x03")


def test_events_are_in_order_and_hide_bodies_from_sessions(world):
    other, probe = world.probe("other"), ready(world)
    send(world, "probe", "--quiet")
    with probe.ask():
        world.gr("approve", "probe")
    mine, theirs = (world.start("--json", "events", "-n", 50, env=env) for env in (None, other.env))
    world.gr("stop", "probe")
    until(lambda: all('"stopped"' in each.output.read_text() for each in (mine, theirs)))
    kinds = [json.loads(line)["type"] for line in mine.output.read_text().splitlines()]
    assert [k for k in kinds if k != "state"] == [
        *["started"] * 2,
        "message",
        "approval",
        "answer",
        "stopped",
    ]
    assert "secret" in mine.output.read_text()
    assert "secret" not in theirs.output.read_text()


def test_notifications_are_for_what_happens_unwatched(world):
    world.configure(RECORD)
    watched, away = world.probe("watched"), world.probe("away")
    world.terminal("attach", "watched").is_on("watched")
    for probe in watched, away:
        for state, status in ("working", "active"), ("done", "ready"), ("blocked", "question"):
            probe.report(state)
            probe.reaches(status)
    away.report("working")
    away.ask("$(touch ~/ran) \x1b[2J")
    told(world, 3)
    away.exit(2)
    assert sorted(told(world, 4)) == [
        ["approval", "away", "away asks for Bash: $(touch ~/ran) ␛[2J"],
        ["error", "away", "away exited with code 2"],
        ["question", "away", "away has a question"],
        ["ready", "away", "away has finished"],
    ]
    assert not (world.home / "ran").exists()


def test_notification_goes_to_the_terminal_where_there_is_no_desktop(world):
    world.env["SSH_CONNECTION"] = "remote"
    world.configure("[notifications]\non_ready = false")
    world.new("here")
    terminal = world.terminal("attach", "here")
    terminal.is_on("here")
    probe = world.probe()
    probe.hook("UserPromptSubmit")
    probe.hook("Stop")
    probe.ask()
    terminal.until(lambda: b"\x1b]9;graith: probe asks for Bash: make deploy" in terminal.output)
    assert b"has finished" not in terminal.output
