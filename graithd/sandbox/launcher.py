"""Confines itself, and becomes the command: `python -I -S launcher.py ORDERS COMMAND...`.

It is run by its path and imports nothing of graith's, since every launch and every git status waits for it.
"""

import ctypes
import importlib.machinery
import json
import os
import signal
import struct
import sys
import time
from typing import Any

NETWORK_ABI, SIGNAL_ABI, SOCKET_ABI = 4, 6, 9

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_REFER, _RESOLVE_UNIX = 1 << 13, 1 << 16
_PATH_BENEATH, _ASK_VERSION, _NO_NEW_PRIVS, _CAPABILITY_V3 = 1, 1, 38, 0x20080522
_NEW_USER, _NEW_MOUNTS, _BIND = 0x10000000, 0x20000, 0x1000

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *args: int | bytes | None) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def landlock_abi() -> int:
    """0 without Landlock. nono reports no more than the newest that it uses."""
    try:
        return _call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    except OSError:
        return 0


def load_nono(path: str) -> Any:
    """The extension alone. Its package takes ten times as long to import."""
    loader = importlib.machinery.ExtensionFileLoader("_nono_py", path)
    module = loader.create_module(importlib.machinery.ModuleSpec("_nono_py", loader, origin=path))
    loader.exec_module(module)
    return module


def _start_proxy(nono: Any, domains: list[str]) -> int:
    """In a process that is outside the sandbox, is no part of the daemon, and ends with the command."""
    command, (reading, writing) = os.getpid(), os.pipe()
    if not (child := os.fork()):
        try:
            os.setsid()
            if not os.fork():
                os.chdir("/")
                for fd in range(3):
                    os.dup2(os.open(os.devnull, os.O_RDWR), fd)
                proxy = nono.start_proxy(nono.ProxyConfig(allowed_hosts=domains))
                with open(writing, "w") as pipe:
                    json.dump([proxy.port, proxy.sandbox_env()], pipe)
                while True:
                    time.sleep(2)
                    proxy.drain_audit_events()
                    os.kill(command, 0)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    os.close(writing)
    with open(reading) as pipe:
        port, variables = json.load(pipe)
    os.environ.update(variables, NO_PROXY="", no_proxy="")  # There is no other way to loopback either.
    return int(port)


def _make_own_terminals(terminal: str) -> None:
    """A new /dev/pts, since a grant on the real one opens every terminal of the user's."""
    maps = {
        "setgroups": "deny",
        "uid_map": f"{os.getuid()} " * 2 + "1",
        "gid_map": f"{os.getgid()} " * 2 + "1",
    }
    _call("unshare", _NEW_USER | _NEW_MOUNTS)
    for name, text in maps.items():
        with open(f"/proc/self/{name}", "w") as file:
            file.write(text)
    if terminal and os.path.exists("/dev/console"):  # Or it would have no name.
        _call("mount", terminal.encode(), b"/dev/console", None, _BIND, None)
    _call("mount", b"devpts", b"/dev/pts", b"devpts", 0, b"newinstance,ptmxmode=0666")


def _limit_sockets(allowed: list[str]) -> None:
    """A Landlock layer of our own. Any layer forbids renames between folders, unless it allows them."""
    ruleset = _call("syscall", _CREATE_RULESET, struct.pack("Q", _REFER | _RESOLVE_UNIX), 8, 0)
    for path, rights in [("/", _REFER), *((path, _RESOLVE_UNIX) for path in allowed if os.path.exists(path))]:
        rule = struct.pack("=Qi", rights, os.open(path, getattr(os, "O_PATH", 0)))
        _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)


def seatbelt_rules(orders: dict[str, Any]) -> list[str]:
    """What macOS needs besides nono's own profile."""
    # As under Landlock. Grants are real paths, and the links to them, such as /etc and /var, must resolve.
    rules = ["(allow file-read-metadata)", '(allow file-read-data (literal "/dev"))']  # `ttyname` lists it.
    for path in orders["sockets"]:
        rules.append(f"(allow network-outbound (subpath {json.dumps(path, ensure_ascii=False)}))")
    if orders["terminals"]:  # The kernel gives this extension for the terminals that the sandbox made.
        own = '(require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty"))'
        rules.append(f"(allow file-read* file-write* {own})")
    if orders.get("semaphores"):  # A daemon from before an upgrade does not say.
        rules.append("(allow ipc-posix-sem*)")
    return rules


def confine(orders: dict[str, Any]) -> None:
    nono = load_nono(orders["nono"])
    port = _start_proxy(nono, orders["domains"]) if orders["domains"] else None
    terminal = os.ttyname(0) if os.isatty(0) else ""
    if orders["terminals"]:
        orders["write"] += ["/dev/pts", "/dev/ptmx"]
    grants = nono.CapabilitySet()
    if orders["terminals"] and sys.platform == "linux":
        _make_own_terminals(terminal)
        terminal = terminal and "/dev/console"
    for paths, mode in (
        (orders["read"], nono.AccessMode.READ),
        ([*orders["write"], terminal], nono.AccessMode.READ_WRITE),
    ):
        for path in filter(os.path.exists, paths):
            (grants.allow_path if os.path.isdir(path) else grants.allow_file)(path, mode)
    if orders["block"] or port:
        grants.block_network()
    if sys.platform == "linux":
        if port:
            grants.allow_tcp_connect_port(port)
        _call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
        # With its capabilities, root could read any process's environment, and so its token.
        _call("capset", struct.pack("Ii", _CAPABILITY_V3, 0), bytes(24))
        if landlock_abi() >= SOCKET_ABI:
            _limit_sockets(orders["sockets"])
        nono.apply_seccomp(grants)  # Plain `apply` lets UDP through.
    else:
        if port:
            grants.allow_localhost_port(port)
        for rule in seatbelt_rules(orders):
            grants.platform_rule(rule)
        nono.apply(grants)


def main(orders: str, *command: str) -> None:
    try:
        confine(json.loads(orders))
    except Exception as error:  # nono raises several kinds. Whatever it was, the command must not run.
        sys.exit(f"graith: cannot set up the sandbox: {error}")
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and that outlives exec.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"graith: cannot run {command[0]} in the sandbox ({error.strerror}); see `gr sandbox why`")


if __name__ == "__main__":
    main(*sys.argv[1:])
