"""Runs tests on another Linux kernel: `python -m tests.graithd.sandbox.qemu FOLDER PYTEST_ARGUMENTS...`.

FOLDER holds an unpacked Debian kernel package for x86-64 (`dpkg-deb -x linux-image-*.deb FOLDER`). This needs
qemu-system-x86 and busybox-static. The machine is emulated in software and has no network device. It sees the
system's programs and this checkout read-only, and runs pytest as an unprivileged user.
"""

import compileall
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from sysconfig import get_path

CHECKOUT = Path(__file__).resolve().parents[3]
MODULES = "virtio_pci", "9pnet_virtio", "9p", "tcp_diag"
# Emulation is slow, and a rewritten assertion could not be cached.
PYTEST_OPTIONS = "-p", "no:cacheprovider", "--assert=plain", "--timeout=900", "--color=no"
PASSED = "pytest exited with 0"

# The new root is a mount of its own, since the first one cannot be pivoted away from.
INIT = """#!/busybox sh
/busybox mkdir /bin /new; /busybox --install -s /bin
for module in /modules/*; do insmod $module; done
mount -t tmpfs -o mode=755 root /new; cd /new
mkdir proc sys dev tmp run; chmod 1777 tmp
mount -t proc proc proc; mount -t sysfs sys sys; mount -t devtmpfs dev dev
mkdir dev/pts dev/shm; mount -t devpts -o ptmxmode=666 pts dev/pts; mount -t tmpfs shm dev/shm
ln -s /proc/self/fd dev/fd; ln -s fd/0 dev/stdin; ln -s fd/1 dev/stdout; ln -s fd/2 dev/stderr
for name in bin sbin lib lib64; do ln -s usr/$name $name; done
{mounts}
ip link set lo up
cp /busybox /run-tests .
exec switch_root /new /busybox sh /run-tests
"""
RUN_TESTS = """uname -r; cd {checkout}
/usr/bin/setpriv --reuid 1000 --regid 1000 --clear-groups /usr/bin/env -i HOME=/tmp PATH=/usr/bin {pytest}
echo "pytest exited with $?"
/busybox poweroff -f
"""


def with_dependencies(name: str, modules: dict[str, Path]) -> Iterator[Path]:
    """Yield a module after those that it needs. One that is built into the kernel has no file."""
    if path := modules.get(name):
        needed = re.search(rb"depends=([\w,-]*)", path.read_bytes())
        for other in needed[1].decode().split(",") if needed else ():
            yield from with_dependencies(other, modules)
        yield path


def write_initramfs(folder: Path, kernel: Path, shares: list[Path], pytest_args: list[str]) -> Path:
    (root := folder / "root").mkdir()
    (root / "modules").mkdir()
    shutil.copy(shutil.which("busybox") or sys.exit("install busybox-static"), root)
    modules = {path.stem: path for path in kernel.rglob("*.ko")}
    ordered = dict.fromkeys(path for name in MODULES for path in with_dependencies(name, modules))
    for number, path in enumerate(ordered):
        shutil.copy(path, root / f"modules/{number:02}.ko")
    options = "ro,trans=virtio,cache=loose,msize=512000"
    places = [shlex.quote(f".{share}") for share in shares]
    mounts = [f"mkdir -p {x}; mount -t 9p -o {options} share{n} {x}" for n, x in enumerate(places)]
    (root / "init").write_text(INIT.format(mounts="\n".join(mounts)))
    (root / "init").chmod(0o755)
    pytest = [sys.executable, "-m", "pytest", *PYTEST_OPTIONS, *pytest_args]
    script = RUN_TESTS.format(checkout=shlex.quote(str(CHECKOUT)), pytest=shlex.join(pytest))
    (root / "run-tests").write_text(script)
    subprocess.run("find . | ./busybox cpio -o -H newc > ../initramfs", shell=True, cwd=root, check=True)
    return folder / "initramfs"


def main(kernel: str, *pytest_args: str) -> None:
    image = next(Path(kernel).glob("boot/vmlinuz-*"), None) or sys.exit(f"{kernel} has no boot/vmlinuz-*")
    wanted = {Path(path) for path in ("/usr", "/etc", CHECKOUT, sys.prefix, sys.base_prefix)}
    shares = sorted(path for path in wanted if not wanted & {*path.parents})
    for code in *(CHECKOUT / name for name in ("gr", "graithd", "protocol", "tests")), get_path("purelib"):
        compileall.compile_dir(code, quiet=2)  # The machine could not save what it compiled.
    with tempfile.TemporaryDirectory() as folder:
        initramfs = write_initramfs(Path(folder), Path(kernel), shares, [*pytest_args])
        argv = ["qemu-system-x86_64", "-accel", "tcg", "-m", "2G", "-nic", "none", "-no-reboot"]
        # Its clock counts instructions, so that slow emulation does not run into the tests' time limits.
        argv += ["-icount", "shift=0"]
        argv += ["-display", "none", "-serial", "stdio", "-kernel", str(image), "-initrd", str(initramfs)]
        argv += ["-append", "console=ttyS0 quiet panic=-1 mitigations=off"]
        for number, share in enumerate(shares):
            options = "security_model=none,readonly=on,multidevs=remap"
            argv += ["-virtfs", f"local,path={share},mount_tag=share{number},{options}"]
        has_passed = False
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as machine:
            for raw in machine.stdout or ():
                print(line := raw.decode(errors="replace").rstrip(), flush=True)
                has_passed = has_passed or line == PASSED
    sys.exit(0 if has_passed else 1)


if __name__ == "__main__":
    main(*sys.argv[1:])
