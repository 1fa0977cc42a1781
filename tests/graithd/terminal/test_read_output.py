import json

from tests.support.waiting import until
from tests.support.world import script_agent


def test_logs_are_readable_text_unless_raw(world, model):
    world.configure(f'[terminal]\nscreen = "{model}"')
    probe = world.probe("a")
    output = "".join(f"\x1b[31mline {n}\x1b[m\r\n" for n in range(100)) + "10%\r100%\x1b[3Cdone"
    probe.say(output)
    world.shows("a", "done")
    assert world.gr("logs", "a").splitlines() == [*(f"line {n}" for n in range(100)), "100%   done"]
    assert world.json("l", "a", "--lines", "2") == {"lines": ["line 99", "100%   done"]}
    assert world.gr("logs", "a", "--lines", "0") == ""
    assert world.json("logs", "a", "--raw") == {"raw": output}
    assert world.gr("logs", "a", "--screen").splitlines()[0] == "line 77"
    probe.say("\x1b[?1049h\x1b[2Hfull screen")
    until(lambda: world.gr("logs", "a", "--screen") == "\nfull screen\n")
    assert world.gr("logs", "a").endswith("done\n\nfull screen\n")


def test_follow_prints_each_line_once_through_a_kill_and_ends_with_the_agent(world, model):
    world.configure(f'[terminal]\nscreen = "{model}"')
    probe = world.probe("a")
    probe.say("start\r\n")
    text, raw = world.start("logs", "a", "--follow"), world.start("logs", "a", "-f", "--raw")
    said = ["start"]
    for interrupt in lambda: None, world.kill, lambda: None:
        until(lambda: text.output.read_text().splitlines() == said, describe=text.output.read_text)
        until(lambda: raw.output.read_text().splitlines() == said)
        interrupt()
        lines = ["same", "same", "", *(f"line {len(said) + n}" for n in range(40))]
        probe.say("".join(f"{line}\r\n" for line in lines))
        said.extend(lines)
    probe.say("unfinished")
    world.shows("a", "unfinished")
    probe.exit(0)
    assert (text.wait(), raw.wait()) == (0, 0)
    assert (
        text.output.read_text().splitlines() == raw.output.read_text().splitlines() == [*said, "unfinished"]
    )


def test_follow_gives_the_new_rows_of_a_full_screen_program(world):
    probe = world.probe("a")
    probe.say("\x1b[?1049h\x1b[Hfirst\r\nsecond")
    follower = world.start("--json", "logs", "a", "--follow")
    until(lambda: "second" in follower.output.read_text())
    probe.say("\x1b[2J\x1b[Hsecond\r\nthird")
    until(lambda: follower.output.read_text().endswith('"third"}\n'))
    assert [json.loads(line)["line"] for line in follower.output.read_text().splitlines()] == [
        "first",
        "second",
        "third",
    ]


def test_output_on_disk_is_capped(world):
    world.configure("[terminal]\nlog_megabytes = 1\nscrollback = 100\n" + script_agent("loud", "seq 600000"))
    session = world.new("a", "--agent", "loud")
    until(lambda: world.info("a")["status"] == "stopped", timeout=100)
    assert sum(path.stat().st_size for path in (world.paths.output / session["id"]).iterdir()) < 1.3 * (
        1 << 20
    )
    world.gr("daemon", "restart")
    assert world.gr("logs", "a", "-n", "1") == world.gr("logs", "a", "--raw", "-n", "1") == "600000\n"
    numbers = [int(line) for line in world.gr("logs", "a", "--raw").split()[1:]]
    assert numbers == list(range(numbers[0], 600001))
