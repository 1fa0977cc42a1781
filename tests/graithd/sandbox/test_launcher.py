"""The namespaces and mounts that the launcher makes, tested without a daemon."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from graithd.sandbox import embedded, launcher
from graithd.sandbox.kernel import seccomp
from graithd.sandbox.policy import Bind, SandboxPolicy, existing_paths
from graithd.sandbox.protected_paths import CODE_PATHS
from graithd.sandbox.settings import SandboxSettings
from graithd.sandbox.ssh_includes import copy_includes, include_binds
from graithd.sandbox.system_paths import DEVICES, SYSTEM_PATHS
from protocol.process_trees import is_alive
from tests.graithd.sandbox.test_kernel import put
from tests.support.box import forbid_namespaces
from tests.support.waiting import until

pytestmark = [pytest.mark.nono, pytest.mark.skipif(sys.platform != "linux", reason="it needs namespaces")]

# This stands for the oldest kernel, and goes further: the namespaces must hold with no Landlock at all.
_WITHOUT_LANDLOCK = f"""
import sys; sys.path.append({str(Path(launcher.__file__).parents[2])!r})
from graithd.sandbox import launcher
launcher.landlock_abi, load = lambda: 1, launcher.load_nono
launcher.load_nono = lambda path: (nono := load(path), setattr(nono, "apply_seccomp", id))[0]
launcher.main(*sys.argv[1:])
"""


@pytest.fixture
def start(world):
    world.drop_privileges()
    (work := world.home / "work").mkdir()

    def start(script, read=(), landlock=True, **more):
        """Start a script in a full sandbox that can write ~/work."""
        policy = SandboxPolicy(
            SandboxSettings(backend="nono"),
            [*existing_paths(SYSTEM_PATHS + CODE_PATHS), *map(str, read)],
            [*existing_paths(DEVICES), str(work)],
            [],
            namespaces=True,
            aliases=[*SYSTEM_PATHS, sys.executable],
        )
        argv = embedded.launcher_argv(policy._replace(**more))
        if not landlock:
            argv[-2:-1] = "-c", _WITHOUT_LANDLOCK
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.Popen(
            [*world.wrapper, *argv, "sh", "-c", script], cwd=work, env=world.env, **options
        )

    return start


def python(code):
    return f"{sys.executable} -I -S -c {json.dumps(code)}"


def possible(start, scripts, **options):
    tries = "\n".join(f"({script}\n) >/dev/null 2>&1 && echo {n}" for n, script in enumerate(scripts))
    return [scripts[int(n)] for n in start(tries, **options).communicate()[0].split()]


@pytest.mark.parametrize("landlock", [True, False])
def test_only_the_grants_exist_and_the_mounts_cannot_be_undone(world, start, landlock):
    key, note = put(world.home / "key"), put(world.home / "docs/note")
    writable = "import ctypes, struct; assert not ctypes.CDLL(None).syscall(442, -1, b'{}', 0, {}, 32)"
    remount = python(writable.format(note.parent, "struct.pack('4Q', 0, 1, 0, 0)"))
    with socket.socket(socket.AF_UNIX) as outside, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        outside.bind(path := str(world.root / "outside.sock"))
        outside.listen()
        refused = [
            *(f"{tool} {file}" for tool in ("chmod 666", "touch", "truncate -s 0") for file in (key, note)),
            python(f"import os; os.setxattr('{note}', 'user.a', b'b')"),
            python(f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')"),
            *(f"test -e {key}", f"test -e /proc/1/root{key}", f"test -e /../..{key}", f"ln {note} linked"),
            *(f"kill -0 {other.pid}", f"prlimit --pid {other.pid} --core=0", f"ls /proc/{other.pid}"),
            *(remount, f"unshare -Um --keep-caps {remount}", f"umount {note.parent}"),
            *(f"unshare -Um --keep-caps umount -l {note.parent}", "head -c0 /proc/1/mem", "mkdir /new"),
        ]
        allowed = [f"cat {note}", "touch a; chmod 600 a", ": > /dev/null", "touch /dev/shm/a"]
        allowed += [f'test "$(readlink /proc/self/ns/ipc)" != "{os.readlink("/proc/self/ns/ipc")}"']
        assert possible(start, refused + allowed, read=[note.parent], landlock=landlock) == allowed


def test_an_open_network_leaves_no_way_to_abstract_sockets_or_keyrings(world, start):
    def syscall(name, arguments):
        number = seccomp._NUMBERS[name][os.uname().machine == "aarch64"]
        return python(f"import ctypes; assert ctypes.CDLL(None).syscall({number}, {arguments}) >= 0")

    new = "import socket; new = lambda: socket.socket(socket.AF_UNIX)"
    own = new + "; s = new(); s.bind({0}); s.listen(); new().connect({0})"
    with socket.socket(socket.AF_UNIX) as abstract, socket.create_server(("127.0.0.1", 0)) as server:
        abstract.bind(name := f"\0{world.root}")
        abstract.listen()
        refused = [python(f"{new}; new().connect({name!r})"), syscall("keyctl", "0, -1, 1")]
        refused += ["unshare -Um --keep-caps sh -c 'nsenter --mount=/proc/$$/ns/mnt true'"]
        allowed = [python(own.format(address)) for address in ("chr(0) + 'own'", "'own.sock'")]
        allowed += [python(f"import socket; socket.create_connection({server.getsockname()})")]
        allowed += ["unshare -U --map-current-user true"]  # A browser's own sandbox does this.
        assert possible(start, refused + allowed, landlock=False) == allowed


def test_a_file_that_is_replaced_from_outside_is_mounted_again(world, start):
    # /etc/resolv.conf is often such a link, and a change of network replaces the file that it leads to.
    servers, fixed = put(world.root / "run/resolv.conf", "old"), put(world.home / "work/fixed", "old")
    (link := world.root / "resolv.conf").symlink_to(servers)
    renewed = f"grep -q $text {link} && grep -q $text fixed && ! test -w fixed"
    script = f"for text in old new newer; do until {renewed}; do sleep 0.05; done; echo $text; done"
    with start(script, read=[servers], read_only=[str(fixed)], aliases=[*SYSTEM_PATHS, str(link)]) as reader:
        try:
            for before, after in ("old", "new"), ("new", "newer"):
                assert reader.stdout.readline() == f"{before}\n"
                for path in servers, fixed:
                    put(world.root / "draft", after).replace(path)
            assert reader.stdout.readline() == "newer\n"
        finally:
            reader.kill()


def test_a_path_beneath_a_writable_one_can_be_read_only_or_replaced(world, start):
    work = world.home / "work"
    hook, pointer, other = put(work / "a/b/hooks/hook"), put(work / "pointer"), put(world.home / "b", "other")
    (work / "store").mkdir()
    (store := world.home / "store").mkdir()
    binds = [Bind(str(other), str(pointer)), Bind(str(store), str(work / "store"), writable=True)]
    refused = [f": > {hook}", "touch a/b/hooks/new", "mv a/b/hooks a/b/c", "mv a/b a/c", "mv a c"]
    refused += [": > pointer", "rm pointer"]
    allowed = [f"cat {hook}", "touch a/b/new", "grep other pointer", "touch store/new"]
    assert possible(start, refused + allowed, read_only=[str(hook.parent)], binds=binds) == allowed
    assert pointer.read_text() == "dummy" and (store / "new").exists()


def test_the_files_that_ssh_includes_are_replaced_with_copies(world, start):
    etc, copies = world.root / "etc", world.root / "copies"
    config, nested = put(etc / "config", "Include config.d/*.conf\n"), put(etc / "ciphers", "Port 1\n")
    included = put(etc / "config.d/a.conf", f"  include {nested} {config} missing\n")
    copy_includes(copies, config)
    binds = include_binds(copies, config)
    assert {bind.target for bind in binds} == {str(included), str(nested)}
    attempts = [f"grep Port {nested}", f"test $(stat -c %i {nested}) != {nested.stat().st_ino}"]
    assert possible(start, attempts, read=[etc], binds=binds) == attempts


def test_no_symlink_redirects_a_mount(world, start):
    key, note, private = put(world.home / "keys/key"), put(world.home / "docs/a/note"), world.root / "private"
    (swapped := world.home / "work/swapped").symlink_to(key.parent)
    (granted := world.home / "granted").symlink_to(key.parent)
    private.mkdir()
    (private / "docs").symlink_to(key.parent)
    attempts = [f"cat {note}", f"cat {granted}/key", f"cat {key}"]
    options = {"read": [note.parent, granted], "private": {str(world.home): str(private)}}
    assert possible(start, attempts, **options) == attempts[:1]
    assert os.listdir(key.parent) == ["key"]
    assert "cannot mount" in start("echo ran", read_only=[str(swapped)]).communicate()[0]


def test_exit_codes_and_signals_pass_through_init(start):
    assert [start(script).wait() for script in ("exit 7", "kill -TERM $$", "kill -KILL $$")] == [7, -15, -9]
    with start("trap 'exit 5' TERM; echo ready; while :; do sleep 1; done") as trapping:
        trapping.stdout.readline()
        trapping.terminate()
        assert trapping.wait() == 5
    with start("setsid sleep 99 & echo ready; wait") as killed:
        killed.stdout.readline()
        inside = psutil.Process(killed.pid).children(recursive=True)
        killed.send_signal(signal.SIGKILL)
    until(lambda: not any(map(is_alive, inside)))


def test_orphans_are_reaped_and_a_server_outlives_its_command(world, start):
    reaped = "orphan=$(sh -c 'true & echo $!'); while test -e /proc/$orphan; do sleep 0.01; done"
    command = start(f"{reaped}; mkfifo door; cat door >served 2>&1 &")
    assert (command.communicate(timeout=60)[0], command.returncode) == ("", 0)
    (world.home / "work/door").write_text("late")
    until(lambda: (world.home / "work/served").read_text() == "late" and not world.processes())


def test_the_launcher_imports_only_its_own_parts():
    argv = [sys.executable, "-I", "-S", "-X", "importtime", launcher.__file__, launcher.SELF_TEST]
    report = subprocess.run(argv, capture_output=True, text=True).stderr
    ours = re.findall(r" ((?:graithd|gr|protocol)(?:\.\S+)?)$", report, re.MULTILINE)
    assert {name for name in ours if ".kernel" not in name} == {"graithd", "graithd.sandbox"}


def test_a_launch_that_is_to_have_namespaces_never_goes_without(world, start):
    forbid_namespaces(world)
    assert start("echo ran").communicate()[0].startswith("graith: cannot set up the sandbox: ")
