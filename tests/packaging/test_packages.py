"""The .deb, the .rpm and the systemd unit, in mount namespaces that leave the machine as it was."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from protocol import __version__
from tests.support.installed import CHECKOUT, call, runs_sessions
from tests.support.waiting import alive, until

pytestmark = [pytest.mark.packages, pytest.mark.timeout(1800)]

OVERLAYS = """
for top in usr etc var/lib var/log var/cache root; do
    mkdir -p upper/$top work/$top
    mount -t overlay -o lowerdir=/$top,upperdir=upper/$top,workdir=work/$top overlay /$top
done
"""
# This sets up what a booted system would have given a user's systemd.
BOOTED = """
mount -t tmpfs tmpfs /run
mkdir -p /run/systemd/system
mount -t tmpfs tmpfs /sys/fs/cgroup
mkdir /sys/fs/cgroup/parent
mount -t cgroup2 none /sys/fs/cgroup/parent
"""
MANAGER = "mount -t cgroup2 none /sys/fs/cgroup && exec /usr/lib/systemd/systemd --user --unit=basic.target"
INSTALLERS = {
    "deb": ("*.deb", ["dpkg", "--force-unsafe-io", "--install"], ["dpkg", "--purge"]),
    # On Debian, rpm's database knows nothing of what is installed.
    "rpm": ("*/*.rpm", ["rpm", "--install", "--nodeps"], ["rpm", "--erase"]),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    built = tmp_path_factory.mktemp("packages")
    call("/usr/bin/python3", CHECKOUT / "packaging/build.py", "deb", "rpm", "--output", built)
    return built


@contextlib.contextmanager
def namespace(world, mounts):
    """Yield the argv prefix that runs a command in a mount namespace which has those mounts."""
    script = f"set -e\n{mounts}\necho ready; exec cat"
    holder = ["unshare", "--mount", "--cgroup", "sh", "-c", script]
    with subprocess.Popen(holder, cwd=world.root, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        yield "nsenter", f"--target={process.pid}", "--mount", "--cgroup", "env", f"--chdir={world.repo}"


@pytest.mark.parametrize("kind", INSTALLERS)
def test_package_installs_runs_and_leaves_nothing_when_removed(world, built, kind):
    pattern, install, remove = INSTALLERS[kind]
    with namespace(world, OVERLAYS) as inside:
        call(*inside, *install, *built.glob(pattern))
        world.use_installed(Path("/usr/bin"))
        world.wrapper = inside

        def run(*command):
            return call(*inside, *command, env=world.env)

        nobody = "setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "--chdir=/", "HOME=/"
        assert run(*nobody, "graithd", "--version") == f"graithd {__version__}\n"
        assert "gr daemon restart" in run("man", "gr")
        assert "--prompt-file" in run("man", "graith")
        for name in "gr", "graith":
            assert "dashboard" in run("fish", "-c", f"complete --do-complete '{name} dash'")
        bash = ". /usr/share/bash-completion/completions/gr; complete -p gr"
        assert "-F" in run("bash", "-c", bash).split()
        fedora = "fpath+=/usr/share/zsh/site-functions;" * (kind == "rpm")
        assert run("zsh", "-c", fedora + "autoload compinit; compinit -u -D; echo $_comps[gr]") == "_gr\n"
        assert "\nExecStart=/usr/bin/gr daemon run\n" in run("cat", "/usr/lib/systemd/user/graith.service")
        runs_sessions(world)
        call(*inside, *remove, "graith")
        assert [path for path in (world.root / "upper/usr").rglob("*") if not path.is_dir()] == []


@pytest.fixture
def systemctl(world):
    """Start a user's systemd in its own cgroup, with the shipped unit. Yield a `systemctl` function."""
    (world.home / ".local/bin").mkdir(parents=True)
    (world.home / ".local/bin/gr").symlink_to(world.program)
    (units := world.home / "config/systemd/user").mkdir(parents=True)
    (units / "graith.service").write_text((CHECKOUT / "packaging/graith.service").read_text())
    group = f"/sys/fs/cgroup/parent/{world.root.name}"
    with namespace(world, f"{BOOTED}\nmkdir {group}") as inside:
        join = f'echo $$ > {group}/cgroup.procs && exec unshare --cgroup --mount sh -c "{MANAGER}"'
        with subprocess.Popen([*inside, "sh", "-c", join], env=world.env) as manager:
            try:
                until((world.root / "runtime/systemd/private").exists)
                yield lambda *args: call(*inside, "systemctl", "--user", *args, env=world.env).strip()
            finally:
                manager.terminate()
        world.close()
        call(*inside, "find", group, "-type", "d", "-delete")


def test_under_systemd_only_a_stop_ends_the_agents(world, systemctl):
    def show(name):
        return systemctl("show", "graith", "--value", f"--property={name}")

    systemctl("enable", "--now", "graith")
    assert world.daemon()["running"]
    agent, main = world.new("a")["pid"], show("MainPID")
    assert "graith.service" in Path(f"/proc/{agent}/cgroup").read_text()
    for replace in lambda: world.gr("daemon", "restart"), lambda: systemctl("reload", "graith"), world.kill:
        before = world.daemon()["pid"]
        replace()
        assert world.daemon()["pid"] != before
        assert (show("ActiveState"), show("MainPID"), alive(agent)) == ("active", main, True)
    os.kill(int(main), signal.SIGKILL)
    until(lambda: show("MainPID") not in (main, "0") and show("ActiveState") == "active")
    assert (world.info("a")["pid"], alive(agent)) == (agent, True)
    systemctl("stop", "graith")
    assert (show("Result"), alive(agent), world.daemon()["running"]) == ("success", False, False)

    systemctl("start", "graith")
    world.gr("restart", "--all")
    assert world.info("a")["status"] == "running"
    world.crash_machine()
    until(lambda: world.daemon()["running"] and show("ActiveState") == "active")
    world.gr("daemon", "stop")
    until(lambda: show("ActiveState") == "inactive")
