"""The seccomp filter, which closes ways out that Landlock has no rule for."""

import ctypes
import errno
import functools
import os
import struct
import sys

from graithd.sandbox.kernel.libc import call

# Each system call has its number on x86-64 first, and its number on arm64 second, if it exists there.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "open": (2, None),
    "rename": (82, None),
    "mkdir": (83, None),
    "rmdir": (84, None),
    "unlink": (87, None),
    "chmod": (90, None),
    "openat": (257, 56),
    "mkdirat": (258, 34),
    "unlinkat": (263, 35),
    "renameat": (264, 38),
    "fchmodat": (268, 53),
    "utimensat": (280, 88),
    "renameat2": (316, 276),
    "seccomp": (317, 277),
    "ioctl": (16, 29),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "setpriority": (141, 140),
    "sched_setparam": (142, 118),
    "sched_setscheduler": (144, 119),
    "sched_setaffinity": (203, 122),
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    "ioprio_set": (251, 30),
    "prlimit64": (302, 261),
    "sched_setattr": (314, 274),
    "io_uring_setup": (425, 425),
    "io_uring_enter": (426, 426),
    "io_uring_register": (427, 427),
    "unshare": (272, 97),
    "setns": (308, 268),
    "clone3": (435, 435),
}
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}  # The column above, and the ABI.
_X32_CALLS = 0x40000000
# These are the 32-bit ABI of each architecture, and its calls for sockets, keyrings, namespaces and io_uring.
_ABIS_32 = {
    "x86_64": (0x40000003, (102, 359, 360, 286, 287, 288, 310, 346, 425, 435)),
    "aarch64": (0x40000028, (281, 288, 309, 310, 311, 337, 375, 425, 435)),
}
_IOCTL_32 = 54

_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_NUMBER_OFFSET, _ABI_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x50000
_SET_FILTER, _KEEP_SPECULATION, _NEW_LISTENER, _WAIT_KILLABLE = 1, 4, 8, 32

_UNIX, _VSOCK, _STREAM, _SEQPACKET, _TYPE_MASK = 1, 40, 1, 5, 0xF
_TERMINAL_REQUESTS = [0x5412, 0x541C, 0x5423]  # TIOCSTI, TIOCLINUX and TIOCSETD.
_EMPTY_MOUNT_NAMESPACE = 0x100000
_PRIORITY_OF_PROCESS, _IO_PRIORITY_OF_PROCESS = 0, 1

# An instruction is an operation, how many instructions to skip if true and if false, and an operand.
_Code = list[tuple[int, int, int, int]]

_ALLOWED: _Code = [(_RETURN, 0, 0, _ALLOW)]
_HELD_BACK: _Code = [(_RETURN, 0, 0, _NOTIFY)]
_REFUSED: _Code = [(_RETURN, 0, 0, _FAIL | errno.EPERM)]
_MISSING: _Code = [(_RETURN, 0, 0, _FAIL | errno.ENOSYS)]  # Programs fall back as on an older kernel.


def is_supported() -> bool:
    return sys.platform == "linux" and os.uname().machine in _ARCHITECTURES and sys.maxsize > 1 << 32


def apply_filter(*, unix_sockets: bool, other_processes: bool) -> None:
    """Apply `build_filter`'s seccomp filter to this process, which must have set no_new_privs."""
    _install(build_filter(_machine(), unix_sockets=unix_sockets, other_processes=other_processes))


def hold_back(*, files: bool, unix_sockets: bool) -> int:
    """Make some of this process's system calls wait for a supervisor, and return the descriptor to read them.

    With `files` these are the calls with which git writes. With `unix_sockets` they are those that make a
    Unix socket, but not a datagram socket, through which libc asks about the machine's network interfaces.
    """
    rules: dict[str, _Code] = {}
    if files:
        changes = "rename renameat renameat2 mkdir mkdirat rmdir unlink unlinkat chmod fchmodat"
        rules = dict.fromkeys(changes.split(), _HELD_BACK)
        for name, flags in ("open", 1), ("openat", 2):
            rules[name] = _if_argument(flags, [0], _ALLOWED, os.O_ACCMODE | os.O_CREAT) + _HELD_BACK
        rules["utimensat"] = _if_argument(2, [0], _HELD_BACK) + _ALLOWED
    if unix_sockets:
        connected = _if_argument(1, [_STREAM, _SEQPACKET], _HELD_BACK, _TYPE_MASK)
        rules["socket"] = _if_argument(0, [_UNIX], connected) + _ALLOWED
    code = _for_native_calls(_machine(), rules) + _ALLOWED
    try:  # Without this flag of Linux 5.19, a signal can make a call start again after it was carried out.
        return _install(code, _NEW_LISTENER | _WAIT_KILLABLE)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return _install(code, _NEW_LISTENER)


@functools.cache
def call_name(number: int) -> str:
    """Return the name of a system call that `hold_back` holds back."""
    column = _ARCHITECTURES[_machine()][0]
    return next(name for name, numbers in _NUMBERS.items() if numbers[column] == number)


def build_filter(machine: str, *, unix_sockets: bool, other_processes: bool) -> _Code:
    """Return a seccomp filter that refuses typing into a terminal, io_uring, vsock and keyrings.

    With `unix_sockets` it also refuses every Unix socket but a connected pair. With `other_processes` it
    refuses to change the limits and priorities of anything but the caller, and all that 32-bit programs ask.
    Otherwise those run, but have no sockets.
    """
    families = [_VSOCK, _UNIX] if unix_sockets else [_VSOCK]  # No network namespace contains vsock.
    rules = {
        "ioctl": _if_argument(1, _TERMINAL_REQUESTS, _REFUSED) + _ALLOWED,
        "socket": _if_argument(0, families, _REFUSED) + _ALLOWED,
    }
    # io_uring makes and connects sockets without any system call that a filter could see.
    rules |= dict.fromkeys(("io_uring_setup", "io_uring_enter", "io_uring_register"), _MISSING)
    rules |= dict.fromkeys(("add_key", "request_key", "keyctl"), _MISSING)
    # From a mount namespace that lacks the sandbox's mounts, a read-only path could be renamed or removed.
    # The flags of clone3 are in memory, where a filter cannot read them.
    rules["unshare"] = _if_argument(0, [0], _ALLOWED, _EMPTY_MOUNT_NAMESPACE) + _REFUSED
    rules |= {"setns": _REFUSED, "clone3": _MISSING}
    if unix_sockets:
        # One end of a datagram pair can still send to any address.
        rules["socketpair"] = _if_argument(1, [_STREAM, _SEQPACKET], _ALLOWED, _TYPE_MASK) + _REFUSED
    if other_processes:
        rules |= _own_process_rules()
    code = _for_native_calls(machine, rules)
    if not other_processes:
        abi, missing = _ABIS_32[machine]
        code += _for_abi(abi, {_IOCTL_32: rules["ioctl"], **dict.fromkeys(missing, _MISSING)})
    return code + _MISSING


def left_open(landlock_abi: int, unix_sockets_refused: bool) -> list[str]:
    """Describe, for `gr doctor`, what an agent can still do in a sandbox of Landlock and seccomp alone."""
    gaps = [
        "change the mode, times and attributes of your files, and see that any file exists",
        "read your other processes' command lines",
        "use your System V shared memory, semaphores and message queues",
    ]
    if landlock_abi < 3:
        gaps.append("empty any file of yours (closed by Linux 6.2)")
    if landlock_abi < 6:
        gaps.append("signal, and so end, your other processes (closed by Linux 6.12)")
    if landlock_abi < 9 and not unix_sockets_refused:
        gaps.append("get out through any Unix socket of yours, since the features ssh and docker open all")
    if landlock_abi >= 4:
        gaps.append("with allow_domains, reach any address on the port number that its proxy has")
    return gaps


def _machine() -> str:
    if not is_supported():
        raise OSError("graith has a seccomp filter only for x86-64 and arm64")
    return os.uname().machine


def _install(code: _Code, flags: int = 0) -> int:
    instructions = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in code))
    program = struct.pack("HP", len(code), ctypes.addressof(instructions))
    number = _NUMBERS["seccomp"][_ARCHITECTURES[_machine()][0]]
    # Before Linux 5.16, a filter would otherwise turn on mitigations that slow every program down.
    return call("syscall", number, _SET_FILTER, flags | _KEEP_SPECULATION, program)


def _for_native_calls(machine: str, rules: dict[str, _Code]) -> _Code:
    column, abi = _ARCHITECTURES[machine]
    return _for_abi(
        abi, {n: rule for name, rule in rules.items() if (n := _NUMBERS[name][column]) is not None}
    )


def _for_abi(abi: int, rules: dict[int, _Code]) -> _Code:
    """Return seccomp instructions that decide every system call of one ABI, and allow those with no rule."""
    code = [(_LOAD, 0, 0, _NUMBER_OFFSET), (_IF_AT_LEAST, 0, 1, _X32_CALLS), *_MISSING]
    for number, rule in rules.items():
        code += [(_IF_EQUAL, 0, len(rule), number), *rule]
    return [(_LOAD, 0, 0, _ABI_OFFSET), (_IF_EQUAL, 0, len(code) + 1, abi), *code, *_ALLOWED]


def _own_process_rules() -> dict[str, _Code]:
    """Return seccomp rules, by system call, that let a process change only its own limits and priorities.

    They allow only the process id 0, which means the caller. A filter cannot tell whose any other id is.
    """
    first_is_caller = _if_argument(0, [0], _ALLOWED)
    second_is_caller = _if_argument(1, [0], _ALLOWED)
    # prlimit only reads if its third argument is null. That is a pointer, so both of its halves count.
    only_reads = _if_argument(2, [0], _if_argument(2, [0], _ALLOWED, high_half=True))
    scheduling = "sched_setparam", "sched_setscheduler", "sched_setaffinity", "sched_setattr"
    return dict.fromkeys(scheduling, first_is_caller + _REFUSED) | {
        "prlimit64": first_is_caller + only_reads + _REFUSED,
        "setpriority": _if_argument(0, [_PRIORITY_OF_PROCESS], second_is_caller) + _REFUSED,
        "ioprio_set": _if_argument(0, [_IO_PRIORITY_OF_PROCESS], second_is_caller) + _REFUSED,
    }


def _if_argument(
    index: int, values: list[int], then: _Code, mask: int = 0xFFFFFFFF, *, high_half: bool = False
) -> _Code:
    """Return seccomp instructions that run `then` if 32 bits of a system call's argument are in `values`.

    The kernel ignores the high half of an `int`, so comparing all 64 bits would let a caller slip past.
    """
    code = [(_LOAD, 0, 0, _ARGUMENTS_OFFSET + 8 * index + (4 if high_half else 0)), (_AND, 0, 0, mask)]
    for position, value in enumerate(values, 1):
        later = len(values) - position
        code.append((_IF_EQUAL, later, 0 if later else len(then), value))
    return code + then
