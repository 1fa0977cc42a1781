"""What the seccomp filter refuses, on the real kernel and with no other confinement."""

import errno
import json
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from graithd.sandbox.kernel import seccomp

pytestmark = pytest.mark.skipif(not seccomp.is_supported(), reason="needs Linux on x86-64 or arm64")

# It leads a session of its own with a new terminal, so each attempt can reach only what the test made.
PROBE = """
import fcntl, json, os, resource, signal, socket, subprocess, sys, termios
from graithd.sandbox.kernel import libc, seccomp
from socket import AF_UNIX, SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET, socketpair

def syscall(name, *args):
    return libc.call("syscall", seccomp._NUMBERS[name][os.uname().machine == "aarch64"], *args)

def orphan():
    ours, theirs = socketpair()
    theirs.close()
    return ours

attempts, options = json.load(sys.stdin)
_, terminal = os.openpty()
fcntl.ioctl(terminal, termios.TIOCSCTTY, 0)
signal.signal(signal.SIGHUP, signal.SIG_IGN)
sleeper = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
other = sleeper.pid
libc.call("prctl", 38, 1, 0, 0, 0)
seccomp.apply_filter(**options)
results = {}
for attempt in attempts:
    try:
        exec(attempt)
        results[attempt] = 0
    except OSError as error:
        results[attempt] = error.errno
print(json.dumps(results))
"""

ALWAYS = {
    "fcntl.ioctl(terminal, termios.TIOCSTI, b'x')": errno.EPERM,
    "syscall('ioctl', terminal, termios.TIOCSTI | 1 << 32, b'x')": errno.EPERM,
    "fcntl.ioctl(terminal, termios.TIOCSETD, bytes(4))": errno.EPERM,
    "syscall('setns', -1, 0)": errno.EPERM,
    "syscall('clone3', None, 0)": errno.ENOSYS,
    "socket.socket(socket.AF_VSOCK)": errno.EPERM,
    "syscall('io_uring_setup', 1, bytes(120))": errno.ENOSYS,
    "syscall('keyctl', 0, -1, 1)": errno.ENOSYS,
}
SOCKETS = [
    "socket.socket(AF_UNIX).connect('outside')",
    "syscall('socket', AF_UNIX | 1 << 32, 1, 0)",
    "socketpair(type=SOCK_DGRAM)[0].sendto(b'x', 'datagrams')",
    "socketpair(type=SOCK_RAW)[0].sendto(b'x', 'datagrams')",
]
PROCESSES = [
    "resource.prlimit(other, resource.RLIMIT_CORE, (0, 0))",
    "os.setpriority(os.PRIO_PROCESS, other, 19)",
    "os.setpriority(os.PRIO_PGRP, 0, 19)",
    "os.sched_setaffinity(other, os.sched_getaffinity(0))",
    "os.sched_setparam(other, os.sched_param(0))",
    "os.sched_setscheduler(other, os.SCHED_BATCH, os.sched_param(0))",
    f"syscall('sched_setattr', other, {struct.pack('IIQi28x', 48, 3, 0, 19)!r}, 0)",
    "syscall('ioprio_set', 1, other, 3 << 13)",
    "syscall('ioprio_set', 2, 0, 3 << 13)",
]
ORDINARY = {
    "a, b = socketpair(); a.send(b'x'); b.recv(1)": 0,
    "socketpair(type=SOCK_SEQPACKET)": 0,
    "orphan().connect('outside')": errno.EISCONN,
    "socket.socket().close()": 0,
    "termios.tcgetattr(terminal)": 0,
    "resource.prlimit(other, resource.RLIMIT_CORE)": 0,
    "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))": 0,
    "os.nice(1)": 0,
    "os.sched_setaffinity(0, os.sched_getaffinity(0))": 0,
    "syscall('ioprio_set', 1, 0, 3 << 13)": 0,
}


@pytest.mark.parametrize(("unix_sockets", "other_processes"), [(True, False), (False, True)])
def test_the_filter_refuses_what_it_is_asked_to(tmp_path, monkeypatch, unix_sockets, other_processes):
    expected = ALWAYS | dict.fromkeys(SOCKETS, errno.EPERM if unix_sockets else 0)
    expected |= dict.fromkeys(PROCESSES, errno.EPERM if other_processes else 0) | ORDINARY
    options = {"unix_sockets": unix_sockets, "other_processes": other_processes}
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    with (
        socket.socket(socket.AF_UNIX) as stream,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        stream.bind("outside")
        stream.listen()
        datagrams.bind("datagrams")
        output = subprocess.check_output(
            [sys.executable, "-c", PROBE],
            input=json.dumps([[*expected], options]).encode(),
            env={"PATH": os.defpath, "PYTHONPATH": str(Path(seccomp.__file__).parents[3])},
            start_new_session=True,
        )
    assert json.loads(output) == expected


def verdict(machine, abi, number, *args, strict=True):
    """Run the filter in an interpreter, for the ABIs that this machine cannot call with."""
    code = seccomp.build_filter(machine, unix_sockets=strict, other_processes=strict)
    data = struct.pack("<II8x6Q", number, abi, *args, *[0] * (6 - len(args)))
    position = value = 0
    while True:
        operation, if_true, if_false, operand = code[position]
        position += 1
        match operation:
            case 0x20:
                (value,) = struct.unpack_from("<I", data, operand)
            case 0x54:
                value &= operand
            case 0x15:
                position += if_true if value == operand else if_false
            case 0x35:
                position += if_true if value >= operand else if_false
            case _:
                return operand & 0xFFFF


def test_other_abis_are_refused_and_arm64_has_its_own_numbers():
    x86_64, i386, arm64, arm = 0xC000003E, 0x40000003, 0xC00000B7, 0x40000028
    assert verdict("x86_64", x86_64, 0) == verdict("aarch64", arm64, 63) == 0
    assert verdict("x86_64", i386, 3) == verdict("aarch64", arm, 3) == errno.ENOSYS
    assert verdict("x86_64", x86_64, 0x40000000 | 41, socket.AF_UNIX) == errno.ENOSYS
    assert verdict("aarch64", arm64, 198, socket.AF_UNIX) == errno.EPERM
    assert verdict("aarch64", arm64, 198, socket.AF_INET) == 0
    assert verdict("aarch64", arm64, 261, 7, 0, 1 << 32) == errno.EPERM  # The pointer's low half is zero.


def test_a_full_sandbox_runs_32_bit_programs_without_sockets_keyrings_or_typing():
    for machine, abi, socket_call, keyctl in (
        ("x86_64", 0x40000003, 102, 288),
        ("aarch64", 0x40000028, 281, 311),
    ):
        calls = [(3,), (54, 0, 0x5401), (54, 0, 0x5412), (socket_call,), (keyctl,)]
        verdicts = [verdict(machine, abi, *call, strict=False) for call in calls]
        assert verdicts == [0, 0, errno.EPERM, errno.ENOSYS, errno.ENOSYS]
