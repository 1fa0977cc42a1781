"""Upgrades a release's daemon to this code with `gr daemon restart`, while it has running agents."""

import json
import shutil
import signal
import sys
import sysconfig
import venv
from pathlib import Path

import psutil
import pytest

from graithd.state.environment import doorbell_path
from graithd.state.state_file import read_state
from protocol.environment import DOORBELL
from tests.golden.releases import CHECKOUT, RELEASES, export
from tests.support.puppet import hook_output
from tests.support.waiting import alive, until

PACKAGES = "protocol", "graithd", "gr"
NEW_VERSION = "999.0"


class Installation:
    """A virtualenv with a graith of its own, which borrows the tests' dependencies."""

    def __init__(self, folder):
        venv.create(folder, symlinks=True)
        self.bin = folder / "bin"
        self.packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
        (self.packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        (self.bin / "gr").write_text(f"#!{self.bin}/python\nfrom gr.__main__ import main\nmain()\n")
        (self.bin / "gr").chmod(0o755)

    def upgrade(self):
        """Replace the installed code with this checkout's, under a version that no release has."""
        # The folders are swapped whole, since the running release may write bytecode into them at any time.
        for name in PACKAGES:
            shutil.copytree(CHECKOUT / name, self.packages / f"{name}.new")
        for name in PACKAGES:
            (self.packages / name).rename(self.packages / f"{name}.old")
            (self.packages / f"{name}.new").rename(self.packages / name)
        with (self.packages / "protocol/__init__.py").open("a") as file:
            file.write(f"__version__ = {NEW_VERSION!r}\n")


@pytest.mark.nono
@pytest.mark.parametrize("release", RELEASES)
def test_running_agents_outlast_an_upgrade(world, release):
    installation = Installation(world.root / "venv")
    export(release, installation.packages, PACKAGES)
    world.use_installed(installation.bin)
    world.drop_privileges()
    sandbox = f'{{enabled = true, backend = "nono", read_dirs = [{json.dumps(sys.prefix)}]}}'
    world.configure(f'agents.boxed = {{command = "sh", sandbox = {sandbox}}}')
    shells = {"plain": world.new("plain"), "boxed": world.new("boxed", "--agent", "boxed")}
    assert shells["boxed"]["sandboxed"]
    for name in shells:
        world.gr("type", name, f"kept={name}; seq 60; echo work > {name}; git add .; git commit -qm {name}")
        world.gr("type", name, "PS1=ready$((1 + 1))'> '")
        world.shows(name, "ready2>")
    probe = world.probe()
    probe.say("\x1b[?1049h\x1b[5;10H\x1b[1;31mFull screen\x1b[m")
    world.shows("probe", "Full screen")
    question = probe.ask("make deploy")
    viewer = world.terminal("attach", "plain")
    viewer.shows("ready2>")
    world.gr("schedule", "add", "yearly", "@yearly", "--no-repo")

    def seen():
        return {
            name: (each["status"], each["pid"], world.gr("logs", name), world.gr("logs", name, "--screen"))
            for name, each in world.sessions().items()
        }

    before, old = seen(), world.daemon()
    installation.upgrade()
    question.send_signal(signal.SIGSTOP)  # The release's hook waits 3 s, and a busy machine can take longer.
    try:
        new = world.json("daemon", "restart")
    finally:
        question.send_signal(signal.SIGCONT)

    assert old["version"] != new["version"] == NEW_VERSION
    assert not alive(old["pid"]) and new["keeper_pid"] == old["keeper_pid"]
    assert psutil.Process(new["pid"]).cmdline()[0] == str(installation.bin / "python")
    assert seen() == before and all(alive(pid) for _, pid, *_ in before.values())

    until(world.approvals)
    world.gr("approve", "probe")
    assert hook_output(question)["decision"]["behavior"] == "allow"
    assert not world.json("schedule", "list")["schedules"][0]["waiting"]

    # The viewer is still the release's `gr`.
    until(lambda: world.info("plain")["attached"])
    viewer.type("echo still-$kept\r")
    viewer.shows("still-plain")
    (secret := world.home / "secret").write_text("leaked\n")
    world.gr("type", "boxed", f"cat {secret}; gr status still-$kept >/dev/null; echo exit-$?")
    world.shows("boxed", "exit-0")
    assert world.info("boxed")["summary_text"] == "still-boxed" and "leaked" not in world.gr("logs", "boxed")

    world.new("passing")
    world.gr("delete", "passing")
    world.gr("type", "boxed", "touch $TMPDIR/file; echo tmp-$?")
    world.shows("boxed", "tmp-0")
    record = next(each for each in read_state(world.paths.state) if each.name == "probe")
    assert (
        str(doorbell := doorbell_path(world.paths, record)) == probe.env[DOORBELL]
        and doorbell.parent.is_dir()
    )

    assert [each["status"] for each in world.json("merge", *shells)["results"]] == ["merged", "merged"]
    assert [(world.repo / name).read_text() for name in shells] == ["work\n", "work\n"]
    assert world.json("restart", "boxed")["sandboxed"] and not alive(shells["boxed"]["pid"])
    probe.exit(3)
    until(lambda: world.info("probe")["exit_code"] == 3)


def test_a_release_that_history_lacks_is_named(tmp_path):
    with pytest.raises(LookupError, match=r"release 0000000 is not in the history.*--unshallow"):
        export("0000000", tmp_path)
