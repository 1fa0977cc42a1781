"""Builds a .deb or an .rpm, or fills in the recipe from which Homebrew or Alpine builds its package.

A .deb or an .rpm holds compiled dependencies, so it is only for the Python and machine type that built it.
"""

import argparse
import hashlib
import os
import re
import shutil
import string
import subprocess
import sys
import tempfile
from pathlib import Path

from install import HERE, LICENSE, UNIT, install
from pip_install import CHECKOUT, PROJECT

VERSION = re.findall(r'__version__ = "(.+)"', (CHECKOUT / "protocol/__init__.py").read_text())[0]
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
TOOLS = {"deb": "dpkg-deb", "rpm": "rpmbuild"}
RECIPES = {"formula": "graith.rb", "apkbuild": "APKBUILD"}


class RecipeTemplate(string.Template):
    delimiter = "@@"  # Shell, Ruby and rpm have their own uses for $, # and %.


def fill_template(name: str, **values: object) -> str:
    """Fill the template `NAME.in` with `values`, graith's version and summary, and Python's version."""
    known = {"version": VERSION, "summary": PROJECT["description"].rstrip("."), "python": PYTHON}
    return RecipeTemplate((HERE / f"{name}.in").read_text()).substitute(known, **values)


def stage(root: Path) -> None:
    """Lay out under `root` the files that both the .deb and the .rpm install."""
    usr = root / "usr"
    install(Path("/usr"), usr)
    (usr / "lib/systemd/user").mkdir(parents=True)
    (usr / UNIT).rename(usr / "lib/systemd/user/graith.service")
    shutil.rmtree(usr / "share/systemd")
    subprocess.run(["gzip", "-9n", usr / "share/man/man1/gr.1"], check=True)
    for name in "graith", "graithd":
        (usr / f"share/man/man1/{name}.1.gz").symlink_to("gr.1.gz")


def build_deb(root: Path, output: Path, maintainer: str) -> None:
    (root / "usr/share/zsh/site-functions").rename(root / "usr/share/zsh/vendor-completions")
    (root / "usr" / LICENSE).rename(root / "usr/share/doc/graith/copyright")
    machine = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    size = sum(path.lstat().st_size for path in root.rglob("*")) // 1024
    glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    (root / "DEBIAN").mkdir()
    control = fill_template("control", machine=machine, size=size, maintainer=maintainer, glibc=glibc)
    (root / "DEBIAN/control").write_text(control)
    subprocess.run(["dpkg-deb", "--root-owner-group", "-Zgzip", "-z6", "--build", root, output], check=True)


def build_rpm(root: Path, output: Path) -> None:
    (spec := root.with_name("graith.spec")).write_text(fill_template("graith.spec", root=root))
    macros = f"--define=_topdir {root.with_name('rpm')}", f"--define=_rpmdir {output}"
    subprocess.run(["rpmbuild", "--quiet", "-bb", *macros, spec], check=True)


def build_packages(kinds: list[str], output: Path, maintainer: str) -> None:
    if missing := [TOOLS[kind] for kind in kinds if not shutil.which(TOOLS[kind])]:
        sys.exit(f"build: {missing[0]} is not on the PATH")
    if sys.prefix != "/usr":
        sys.exit("build: a package runs on the system's Python, so run this with /usr/bin/python3")
    with tempfile.TemporaryDirectory() as scratch:
        stage(root := Path(scratch, "root"))
        if "rpm" in kinds:
            build_rpm(root, output)
        if "deb" in kinds:  # This comes last, since it moves files to where Debian wants them.
            build_deb(root, output, maintainer)


def write_recipe(name: str, output: Path, url: str | None, homepage: str | None) -> None:
    if not (sdist := output / f"graith-{VERSION}.tar.gz").exists():
        sys.exit(f"build: there is no {sdist}; `make dist` builds it")
    sums = {kind: hashlib.new(kind, sdist.read_bytes()).hexdigest() for kind in ("sha256", "sha512")}
    locations = {"url": url or sdist.as_uri(), "source": f"{sdist.name}::{url}" if url else sdist.name}
    (output / name).write_text(
        fill_template(name, homepage=homepage or locations["url"], **locations, **sums)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="+", choices=[*TOOLS, *RECIPES])
    parser.add_argument(
        "--output", type=Path, default=CHECKOUT / "dist", help="the folder to write to (dist)"
    )
    parser.add_argument(
        "--maintainer", default="the graith authors", help="the .deb's maintainer, as Name <address>"
    )
    parser.add_argument("--url", help="where the sdist is published; by default, recipes use the local one")
    parser.add_argument("--homepage", help="the home page that the recipes name")
    options = parser.parse_args()
    os.umask(0o022)
    (output := options.output.resolve()).mkdir(parents=True, exist_ok=True)
    for kind in RECIPES.keys() & options.kinds:
        write_recipe(RECIPES[kind], output, options.url, options.homepage)
    if kinds := [kind for kind in options.kinds if kind in TOOLS]:
        build_packages(kinds, output, options.maintainer)


if __name__ == "__main__":
    main()
