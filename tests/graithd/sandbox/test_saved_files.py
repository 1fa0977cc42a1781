"""What leaves a sandbox for the person: the files in its private folders, and the output of `gr shell`."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from graithd.state.sandbox_files import MAX_LISTED, saved_files
from tests.graithd.sandbox.test_kernel import put

pytestmark = [pytest.mark.nono, pytest.mark.skipif(sys.platform != "linux", reason="it needs namespaces")]


def test_files_saved_in_the_private_home_and_tmp_are_named_and_kept(world, configure, box):
    put(world.home / "docs/note")
    configure('read_dirs = ["~/docs"]')
    mine = box()
    mine.does(
        "echo report > ~/report.md; echo 1 > ~/.history; ln -s docs ~/link; truncate -s 1G ~/image\n"
        "mkdir /tmp/out; echo plot > /tmp/out/plot; mkfifo /tmp/out/fifo"
    )
    saved = {each["inside"]: Path(each["path"]) for each in world.json("sandbox", "list")["saved_files"]}
    assert [name for name in saved if name.startswith("~")] == ["~/image", "~/report.md"]
    assert (saved["~/report.md"].read_text(), saved["/tmp/out"]) == ("report\n", mine.tmp / "out")
    assert "~/report.md: box, at " in world.gr("sandbox", "list", "--session", "box")
    assert "box saved ~/image, ~/report.md in its sandbox" in world.run("delete", "box").stderr
    assert (mine.folder / "kept-tmp/out/plot").read_text() == "plot\n"
    assert "~/image in its sandbox: too large to keep" in world.run("purge", "box", "--yes").stderr
    assert [path.read_text() for path in world.paths.data.glob("kept/*/*")] == ["report\n"]


def test_a_listing_stops_at_its_limit(tmp_path):
    for number in range(MAX_LISTED + 1):
        put(tmp_path / f"a/home/user/{number}", "text")
    record = SimpleNamespace(id="a", sandbox=True, deleted_at=True)
    assert len(saved_files(SimpleNamespace(sandboxes=tmp_path), record)) == MAX_LISTED


@pytest.mark.parametrize("has_terminal_input", [True, False])
def test_a_sandboxed_shell_cannot_ask_the_terminal_for_the_clipboard(world, box, has_terminal_input):
    put(box().tree / "ask", "\x1b]52;c;?\x07\x1b[1mshown\n")
    if has_terminal_input:
        terminal = world.terminal("shell", "box")
        terminal.shows("$")
        terminal.type("cat ask; exit 3\r")
    else:
        piped = f"echo 'cat ask ask >&2; cat ask; exit 3' | {world.program} shell box"
        terminal = world.terminal(argv=[*world.wrapper, "sh", "-c", piped])
    assert terminal.wait() == 3
    assert b"\x1b[1mshown" in terminal.output and b"]52;" not in terminal.output
