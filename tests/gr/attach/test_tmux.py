"""Real programs, run directly in tmux and through graith in tmux, must show the same rows and cursor."""

import operator
import re
import subprocess
import sys

import pytest

from graithd.terminal.screen_choice import screen_factory
from protocol.messages.terminal import Size
from tests.support.puppet import size_of
from tests.support.waiting import until
from tests.support.world import GR, quoted, script_agent

pytestmark = pytest.mark.tmux

PROMPT = """
from prompt_toolkit import HTML, PromptSession
from prompt_toolkit.completion import WordCompleter
words = WordCompleter(["alpha", "alpine", "beta"])
while True:
    session = PromptSession(HTML("<ansigreen>ask</ansigreen>> "), completer=words, bottom_toolbar="tools")
    session.app.terminal_size_polling_interval = None  # Its late redraw would race the next resize.
    print("got", session.prompt())
"""
# A command; what it shows once started; and rounds of keys, each with what it then shows.
PROGRAMS = {
    "vim": (
        "vim -n -i NONE -u NONE -N -c 'syntax on' -c 'set number laststatus=2' code.py",
        "value_0",
        [
            ("40Gonew 修复 line\x1b\x05\x05", "new 修复"),
            (":split\r\x06\x06Oagain\x1b", "again"),
            ("Gothe end\x1b", "the end"),
            ("ggOthe top\x1b", "the top"),
        ],
    ),
    "less": (
        "less code.py",
        "value_0",
        [("  ", "value_60"), ("/value_150\r", "value_150"), ("G", "(END)"), ("g", "value_0 ")],
    ),
    # One process that never changes, so that two runs can be compared.
    "top": (
        "top -d 0.2 -p {sleeper}",
        "PID",
        [("V", "sleep"), ("c", "sleep 600"), ("x", "PID"), ("b", "PID")],
    ),
    "shell": (
        "env PS1='\\[\\e[1;34m\\]sh\\[\\e[m\\]$ ' bash --norc",
        "sh$",
        [
            (
                "printf '\\e[41mred\\e[K\\e[m\\n'\recho " + "long " * 20 + "\x01\x1bf edited\r",
                "\nedited long",
            ),
            # Off the screen before the resize: no two terminals reflow erased or inserted cells alike.
            ("seq 100; seq -s, 60\r", "59,60"),
            ("echo sma''ller\r", "smaller"),
            ("clear; echo cle''ared\rdraft", "cleared"),
        ],
    ),
    "prompt_toolkit": (
        quoted(sys.executable, "-c", PROMPT),
        "tools",
        [("beta\ral", "alpine"), ("\t\r", "got alpha"), ("last\r", "got last"), ("more\r", "got more")],
    ),
}
STATE = "#{cursor_x},#{cursor_y} #{cursor_flag} #{alternate_on}"
STATE += " #{keypad_cursor_flag} #{keypad_flag} #{mouse_any_flag}"


class Tmux:
    def __init__(self, world):
        self._world = world
        (world.home / "tmux.conf").write_text(
            "set -g status off\nset -g history-limit 5000\nset -s exit-empty off\n"
        )

    def __call__(self, *args):
        root, env = self._world.root, self._world.env
        command = ["tmux", "-u", "-S", root / "tmux.sock", "-f", root / "home/tmux.conf", *map(str, args)]
        return subprocess.run(
            command, env=env, cwd=self._world.repo, capture_output=True, text=True, check=True
        ).stdout

    def open(self, name, rows, command):
        self("new-session", "-d", "-s", name, "-x", 80, "-y", rows, command)

    def type(self, name, keys):
        self("send-keys", "-t", name, "-H", *(f"{byte:02x}" for byte in keys.encode()))

    def text(self, name, *options):
        return self("capture-pane", "-p", "-t", name, *options)

    def picture(self, name, first, count):
        x, _, rest = self("display-message", "-p", "-t", name, STATE).partition(",")
        y, _, rest = rest.partition(" ")
        return (
            cells(self.text(name, "-e", "-S", first, "-E", first + count - 1), count),
            int(x),
            int(y) - first,
            rest,
        )


def cells(captured, rows):
    """Return the text and colours of a tmux capture, whichever escape sequences tmux wrote them with."""
    screen = screen_factory("auto")(Size(200, rows + 1), 0)
    captured = re.sub(r"(top - |%Cpu|MiB ).*", "\x1b[0m", captured)  # Figures that differ between two runs.
    screen.feed(captured.replace("\n", "\r\n").encode())
    painted = ([(cell.text, cell.sgr) for cell in screen.row(y)[0]] for y in range(rows))
    # tmux leaves out the blanks at the end of a row, in a way that depends on how they were erased.
    return [
        row[: max((x + 1 for x, (text, _) in enumerate(row) if text.strip()), default=0)] for row in painted
    ]


def differences(direct, graith):
    rows = [pair for pair in zip(direct[0], graith[0], strict=True) if operator.ne(*pair)]
    return direct[1:], graith[1:], rows[:1]


@pytest.mark.parametrize("bar", ["bottom", "top"])
@pytest.mark.parametrize("program", PROGRAMS)
def test_graith_shows_what_a_direct_run_shows(world, model, program, bar):
    command, started, rounds = PROGRAMS[program]
    (world.repo / "code.py").write_text("".join(f'value_{n} = "text"  # note\n' for n in range(200)))
    tmux = Tmux(world)
    tmux.open("sleeper", 5, "exec sleep 600")
    command = command.replace(
        "{sleeper}", tmux("display-message", "-p", "-t", "sleeper", "#{pane_pid}").strip()
    )
    world.configure(
        f'terminal.screen = "{model}"\nstatus_bar.position = "{bar}"\n' + script_agent("program", command)
    )
    rows = 24
    tmux.open("direct", rows, command)
    tmux.open("graith", rows + 1, f"{GR} new a --in-place --agent program; echo again; read x; {GR} attach a")

    def same(text):
        pictures = lambda: (tmux.picture("direct", 0, rows), tmux.picture("graith", int(bar == "top"), rows))  # noqa: E731
        describe = lambda: f"{tmux.text('direct')}\n{tmux.text('graith')}\n{differences(*pictures())}"  # noqa: E731
        until(lambda: text in tmux.text("direct") and operator.eq(*pictures()), describe=describe)
        until(lambda: tmux.text("graith").split("\n")[0 if bar == "top" else rows].startswith(" a  "))

    def play(keys, text):
        for name in "direct", "graith":
            tmux.type(name, keys)
        same(text)
        if program == "prompt_toolkit":
            same(started)  # It draws the toolbar last.

    until(lambda: all(started in tmux.text(name) for name in ("direct", "graith")))
    agents_tty = "/dev/" + subprocess.getoutput(f"ps -o tty= -p {world.info('a')['pid']}").strip()
    play(*rounds[0])

    tmux.type("graith", "\x02d")
    until(lambda: "[detached from a]\nagain" in tmux.text("graith"))
    tmux.type("graith", "\r")
    same(rounds[0][1])
    play(*rounds[1])

    # pyte neither reflows nor takes rows back from the history, so it is spared those.
    sizes = [(60, 15), (100, 30)] if model == "ghostty" else [(80, 20), (80, 15)]
    for (cols, rows), later_round in zip(sizes, rounds[2:], strict=True):
        tmux("resize-window", "-t", "direct", "-x", cols, "-y", rows)
        tmux("resize-window", "-t", "graith", "-x", cols, "-y", rows + 1)
        ttys = tmux("display-message", "-p", "-t", "direct", "#{pane_tty}").strip(), agents_tty
        until(lambda ttys=ttys, size=(cols, rows): all(size_of(tty) == size for tty in ttys))
        same("")
        play(*later_round)


def test_tmuxs_own_scrollback_gets_each_line_once_and_never_the_bar(world):
    probe, tmux = world.probe(), Tmux(world)
    tmux.open("graith", 20, f"{GR} attach probe")
    for start, (cols, rows) in zip(
        range(0, 250, 50), [(80, 20), (80, 10), (30, 25), (120, 40), (50, 12)], strict=True
    ):
        tmux("resize-window", "-t", "graith", "-x", cols, "-y", rows)
        until(lambda size=(cols, rows - 1): probe.size == size)
        probe.say("".join(f"line {n} {'x' * 40}\r\n" for n in range(start, start + 50)))
        until(lambda last=start + 49: f"line {last}" in tmux.text("graith"))
    probe.say("\x1b[2J\x1b[Hcleared")
    until(lambda: tmux.text("graith").startswith("cleared"))
    lines = tmux.text("graith", "-J", "-S", "-").splitlines()
    assert [int(line.split()[1]) for line in lines if line.startswith("line")] == list(range(250))
    assert sum("running" in line for line in lines) == 1
