"""Installs graith under a prefix: its own virtualenv, the programs, completions, man page and service.

`make install` and every package use this script.
"""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import escape

from pip_install import CHECKOUT, EXTRAS, pip_install

HERE = Path(__file__).resolve().parent
VENV = "libexec/graith"
PROGRAMS = "bin/gr", "bin/graith", "bin/graithd"
_COMPLETIONS = {
    "bash": "share/bash-completion/completions/{}",
    "zsh": "share/zsh/site-functions/_{}",
    "fish": "share/fish/vendor_completions.d/{}.fish",
}
COMPLETIONS = {
    path.format(name): (name, shell) for shell, path in _COMPLETIONS.items() for name in ("gr", "graith")
}
MAN_PAGE = "share/man/man1/gr.1"
LICENSE = "share/doc/graith/LICENSE"
PLIST = "share/graith/graith.plist"
UNIT = "share/systemd/user/graith.service"


def install(prefix: Path, into: Path, extras: Sequence[str] = ()) -> None:
    """Write to the folder `into` an installation that will be run from `prefix`."""
    venv = into / VENV
    venv.parent.mkdir(parents=True, exist_ok=True)
    # The new virtualenv is built beside the old one, which a daemon may be using and a failure must not harm.
    with tempfile.TemporaryDirectory(dir=venv.parent, prefix=".graith-") as scratch:
        python = _make_venv(new_venv := Path(scratch, "new"), prefix / VENV, [*extras])
        files = {
            path: _output(python, new_venv / "bin" / name, "completion", shell)
            for path, (name, shell) in COMPLETIONS.items()
        }
        files[MAN_PAGE] = _output(python, HERE / "manpage.py")
        if venv.exists():
            venv.rename(Path(scratch, "old"))
        new_venv.rename(venv)
    files[LICENSE] = (CHECKOUT / "LICENSE").read_text()
    for name, text in (files | _service(prefix / "bin/gr")).items():
        _write(into / name, text, 0o644)
    # These are scripts and not links, since a #! line cannot name a Python with a space in its path.
    for name in PROGRAMS:
        command = shlex.join([str(prefix / VENV / "bin/python"), "-P", str(prefix / VENV / name)])
        _write(into / name, f'#!/bin/sh\nexec {command} "$@"\n', 0o755)


def uninstall(into: Path) -> None:
    if not (into / VENV).exists():  # Any programs there belong to another installer.
        sys.exit(f"graith was not installed in {into} by this script")
    for name in *PROGRAMS, *COMPLETIONS, MAN_PAGE, LICENSE, PLIST, UNIT:
        (into / name).unlink(missing_ok=True)
    shutil.rmtree(into / VENV)


def _make_venv(venv: Path, destination: Path, extras: list[str]) -> Path:
    """Build a virtualenv with graith at `venv` that will work at `destination`, and return its Python."""
    subprocess.run([sys.executable, "-m", "venv", venv], check=True)
    pip_install(python := venv / "bin/python", extras)
    _output(python, "-m", "pip", "uninstall", "--yes", "pip", "setuptools")
    # These files hold the path at which the virtualenv was built.
    for path in venv / "pyvenv.cfg", *(venv / "bin").iterdir():
        if not path.is_symlink() and path.is_file():
            path.write_bytes(path.read_bytes().replace(bytes(venv), bytes(destination)))
    next(venv.glob("lib/*/site-packages/graith-*/direct_url.json")).unlink()
    # The user may be unable to write here, and each start would then have to compile the source again.
    # The bytecode is not checked against its source's time, which a package need not keep.
    compile_options = "-q", "-f", "-j0", "--invalidation-mode=unchecked-hash", "-d", destination / "lib"
    _output(python, "-m", "compileall", *compile_options, venv / "lib")
    return python


def _service(gr: Path) -> dict[str, str]:
    """Return the path and text of the launchd agent on macOS, or else of the systemd unit."""
    if sys.platform == "darwin":
        plist = (HERE / "graith.plist").read_text()
        return {PLIST: plist.replace('"$HOME/.local/bin/gr"', escape(shlex.quote(str(gr))))}
    unit = (HERE / "graith.service").read_text()
    return {UNIT: unit.replace("%h/.local/bin/gr", shlex.quote(str(gr)).replace("%", "%%"))}


def _output(python: Path, *args: str | Path) -> str:
    return subprocess.run([python, "-I", *args], check=True, stdout=subprocess.PIPE, encoding="utf-8").stdout


def _write(path: Path, text: str, mode: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # The path may be a link into pipx's virtualenv.
    path.write_text(text, encoding="utf-8")
    path.chmod(mode)


def _folder(text: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(text)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=_folder, default="~/.local", help="where it is run from (~/.local)")
    parser.add_argument("--into", type=_folder, help="where the files are written, if not to the prefix")
    parser.add_argument("--extra", action="append", default=[], choices=EXTRAS)
    parser.add_argument("--uninstall", action="store_true")
    options = parser.parse_args()
    os.umask(0o022)
    try:
        if options.uninstall:
            uninstall(options.into or options.prefix)
        else:
            install(options.prefix, options.into or options.prefix, options.extra)
            print(f"Installed {options.prefix / 'bin/gr'}")
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"install: {error}")


if __name__ == "__main__":
    main()
