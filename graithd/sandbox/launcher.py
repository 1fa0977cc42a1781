"""Applies a sandbox to its own process, then executes a command: `python -I -S launcher.py SPEC COMMAND...`.

SPEC is the JSON that `embedded.launcher_argv` writes. After an upgrade, a daemon that is still running starts
the new version of this file, so the keys must keep their names, and a new key must be optional.

The file is run by its path and imports nothing of graith's but the package `kernel`, since every launch and
every git status waits for it.
"""

import errno
import importlib.machinery
import json
import os
import resource
import signal
import struct
import sys
from typing import TYPE_CHECKING, Any

if __name__ == "__main__":  # `-I -S` leaves graith off the path. It goes last, behind the standard library.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

from graithd.sandbox.kernel import mounts, namespaces, network, seccomp
from graithd.sandbox.kernel.libc import call
from graithd.sandbox.kernel.mount_refresh import MountRefresher

if TYPE_CHECKING:
    from graithd.sandbox.kernel.supervisor import SyscallSupervisor

SELF_TEST, SUPERVISOR_TEST = "--self-test", "--supervisor-test"
NO_SUPERVISOR = 3
TRUNCATE_ABI, NETWORK_ABI, SIGNAL_ABI, SOCKET_ABI = 3, 4, 6, 9

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_READ_FILE, _REFER, _RESOLVE_UNIX = 1 << 2, 1 << 13, 1 << 16
_PATH_BENEATH, _ASK_VERSION, _NO_NEW_PRIVS, _CAPABILITY_V3 = 1, 1, 38, 0x20080522
_NAMESPACES = namespaces.MOUNTS | namespaces.PIDS | namespaces.IPC


def landlock_abi() -> int:
    """Return the kernel's Landlock ABI version, or 0 if it has no Landlock.

    This asks the kernel, since nono reports no version above the newest that it uses.
    """
    try:
        return call("syscall", _CREATE_RULESET, None, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    except OSError:
        return 0


def load_nono(path: str) -> Any:
    """Load nono-py's extension module without its package, which takes ten times as long to import."""
    loader = importlib.machinery.ExtensionFileLoader("_nono_py", path)
    module = loader.create_module(importlib.machinery.ModuleSpec("_nono_py", loader, origin=path))
    loader.exec_module(module)
    return module


def make_private_mounts(terminal: str, frozen: list[str]) -> None:
    """Enter a mount namespace with the real root, a private /dev/pts, and the `frozen` paths read-only.

    The sandbox of the built-in agent's shell commands uses this.
    """
    namespaces.enter(namespaces.MOUNTS)
    mounts.overlay_terminals(terminal, frozen)


def _isolate(
    spec: dict[str, Any], terminal: str, own_network: network.NetworkNamespace | None = None
) -> "SyscallSupervisor | None":
    """Fork into namespaces in which only the granted paths and the sandbox's own processes exist.

    Only the new process returns, with its supervisor if it needs one. The paths in `spec` are changed to
    those that Landlock must allow in there.
    """
    takes_terminal = namespaces.release_terminal()
    namespaces.enter(0)
    supervisor = None
    if (unix_sockets := not own_network and landlock_abi() < SIGNAL_ABI) or spec.get("git"):
        from graithd.sandbox.kernel.supervisor import SyscallSupervisor

        supervisor = SyscallSupervisor(spec.get("git"), unix_sockets)
    call("unshare", _NAMESPACES)
    if own_network:
        own_network.enter()
    namespaces.fork_command(
        lambda: mounts.replace_root(spec, terminal), MountRefresher(spec).refresh, takes_terminal
    )
    # Landlock still limits writing. The mounts already decide what there is to read.
    spec["read"] = ["/"]
    spec["write"] += ["/proc", *mounts.OWN_FOLDERS, *spec["private"].values()]
    spec["write"] += [target for _, target, writable in spec["binds"] if writable]
    return supervisor


def _self_test() -> None:
    """Try to make the namespaces and the mounts of a `full` sandbox, and exit with 0 if that works."""
    paths: dict[str, Any] = {key: [] for key in ("write", "sockets", "read_only", "binds", "aliases")}
    _isolate(paths | {"read": ["/dev/null"], "private": {}}, "")
    os._exit(0)


def _supervisor_test() -> None:
    """Exit with 0 if a sandbox can have a supervisor, or with `NO_SUPERVISOR` if the system forbids one."""
    namespaces.enter(0)
    if os.fork():
        os._exit(os.waitstatus_to_exitcode(os.wait()[1]))
    try:
        os.open(f"/proc/{os.getppid()}/mem", os.O_RDONLY)
        seccomp.hold_back(files=False, unix_sockets=True)
    except OSError as error:
        if error.errno in (errno.EBUSY, errno.EACCES, errno.EPERM, errno.EINVAL):
            os._exit(NO_SUPERVISOR)
        raise
    os._exit(0)


def _set_limits(spec: dict[str, Any]) -> None:
    """Limit each process's memory, and the number of processes, which each user namespace counts apart."""
    limits = {
        resource.RLIMIT_DATA: spec.get("memory_mb", 0) << 20,
        resource.RLIMIT_NPROC: spec.get("processes"),
    }
    for kind, limit in limits.items():
        if limit:
            hard = resource.getrlimit(kind)[1]
            resource.setrlimit(kind, (limit if hard == resource.RLIM_INFINITY else min(limit, hard),) * 2)


def _paths_covering_all_but(hidden: list[str]) -> list[str]:
    """Return the fewest paths that cover the whole file system except the hidden paths.

    Symlinks are left out, since access to one depends only on its target.
    """
    above = {path[:end] or "/" for path in hidden for end, char in enumerate(path) if char == "/"}
    inside = tuple(f"{path}/" for path in hidden)
    folders = [x for x in above if os.path.realpath(x) == x and not f"{x}/".startswith(inside)]
    listable = (folder for folder in folders if os.path.isdir(folder) and os.access(folder, os.R_OK))
    paths = {entry.path for folder in listable for entry in os.scandir(folder) if not entry.is_symlink()}
    return [*paths - above - {*hidden}]


def _add_landlock_layer(right: int, allowed: list[str]) -> None:
    """Restrict one Landlock access right to the allowed paths, in a layer beside nono's.

    Any layer forbids renames between folders unless it allows them, so this one allows them everywhere.
    """
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("Q", _REFER | right), 8, 0)
    for path, rights in [("/", _REFER), *((path, right) for path in allowed)]:
        try:
            fd = os.open(path, getattr(os, "O_PATH", 0))
        except OSError:
            continue
        call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, struct.pack("=Qi", rights, fd), 0)
        os.close(fd)
    call("syscall", _RESTRICT_SELF, ruleset, 0)


def seatbelt_rules(spec: dict[str, Any]) -> list[str]:
    """Return the macOS Seatbelt rules that are needed besides nono's own profile."""
    # Metadata is readable everywhere, as under Landlock. Grants are real paths, and the links to them, such
    # as /etc and /var, must resolve.
    rules = ["(allow file-read-metadata)", '(allow file-read-data (literal "/dev"))']  # `ttyname` lists /dev.
    for path in spec["sockets"]:
        rules.append(f"(allow network-outbound (subpath {json.dumps(path, ensure_ascii=False)}))")
    if spec["terminals"]:  # The kernel gives this extension for the terminals that the sandbox made.
        own = '(require-all (regex #"^/dev/ttys[0-9]+$") (extension "com.apple.sandbox.pty"))'
        rules.append(f"(allow file-read* file-write* {own})")
    if spec["semaphores"]:
        rules.append("(allow ipc-posix-sem*)")
    if spec.get("hidden"):
        rules.append("(allow file-read-data (vnode-type DIRECTORY))")
    for path in spec.get("frozen", []):
        rules.append(f"(deny file-write* (subpath {json.dumps(path, ensure_ascii=False)}))")
    return rules


def confine(spec: dict[str, Any]) -> None:
    """Apply the sandbox that the spec describes to this process, and so to all that it runs."""
    for name in spec.get("unset", []):
        os.environ.pop(name, None)
    nono = load_nono(spec["nono"])
    has_namespaces, is_limited = spec.get("namespaces"), spec["block"] or spec["domains"]
    proxy = nono, spec["domains"], spec.get("refused_file", "")
    port = network.start_proxy(*proxy) if spec["domains"] and not has_namespaces else None
    terminal = os.ttyname(0) if os.isatty(0) else ""
    supervisor = None
    if has_namespaces:
        supervisor = _isolate(
            spec, terminal, network.NetworkNamespace(*proxy, spec.get("first_port")) if is_limited else None
        )
        terminal = terminal and mounts.CONSOLE
    elif spec["terminals"]:
        spec["write"] += ["/dev/pts", "/dev/ptmx"]
        if sys.platform == "linux":
            make_private_mounts(terminal, spec.get("frozen", []))
            terminal = terminal and mounts.CONSOLE
    grants = nono.CapabilitySet()
    if hidden := spec.get("hidden"):
        spec["read"] += _paths_covering_all_but(hidden)
    for paths, mode in (
        # nono cannot let a folder be listed without opening its files, so a layer below closes those.
        (["/"] if hidden and sys.platform == "linux" else spec["read"], nono.AccessMode.READ),
        ([*spec["write"], terminal], nono.AccessMode.READ_WRITE),
    ):
        for path in filter(os.path.exists, paths):
            (grants.allow_path if os.path.isdir(path) else grants.allow_file)(path, mode)
    if is_limited and not has_namespaces:
        grants.block_network()
    if sys.platform == "linux":
        if port:
            grants.allow_tcp_connect_port(port)
        call("prctl", _NO_NEW_PRIVS, 1, 0, 0, 0)
        # With its capabilities, root could read any process's environment, and so its token.
        call("capset", struct.pack("Ii", _CAPABILITY_V3, 0), bytes(24))
        if landlock_abi() >= SOCKET_ABI:
            _add_landlock_layer(_RESOLVE_UNIX, spec["sockets"])
        if hidden:
            _add_landlock_layer(_READ_FILE, spec["read"] + spec["write"])
        if not has_namespaces:
            refuses_sockets = spec.get("needs_no_sockets", False) and landlock_abi() < SOCKET_ABI
            seccomp.apply_filter(unix_sockets=refuses_sockets, other_processes=True)
        else:
            seccomp.apply_filter(unix_sockets=False, other_processes=False)
        nono.apply_seccomp(grants)  # Plain `apply` lets UDP through.
        if supervisor:
            supervisor.watch()
    else:
        if port:
            grants.allow_localhost_port(port)
        for rule in seatbelt_rules(spec):
            grants.platform_rule(rule)
        nono.apply(grants)
    _set_limits(spec)


def main(spec: str, *command: str) -> None:
    try:
        if spec == SELF_TEST:
            _self_test()
        if spec == SUPERVISOR_TEST:
            _supervisor_test()
        confine(json.loads(spec))
    except Exception as error:  # nono raises several kinds of error. After any, the command must not run.
        sys.exit(f"graith: cannot set up the sandbox: {error}")
    for number in signal.SIGPIPE, signal.SIGXFSZ:  # Python ignores these, and that outlives exec.
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        sys.exit(f"graith: cannot run {command[0]} in the sandbox ({error.strerror}); see `gr sandbox why`")


if __name__ == "__main__":
    main(*sys.argv[1:])
