"""Writes the golden data of a release by running its code: `python -m tests.golden COMMIT`."""

import contextlib
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.golden import homes, interface
from tests.golden.releases import GOLDEN, export
from tests.golden.scenario import Scenario
from tests.golden.tour import Tour
from tests.support.models import Models
from tests.support.world import BIN, fresh_world


def install(source, venv):
    """Install the release with the dependencies that it names, and return the folder of its programs."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    subprocess.run([BIN / "uv", "pip", "install", "-q", "--compile-bytecode", "-p", venv, source], check=True)
    return venv / "bin"


def describe_interface(programs, docs):
    lists = json.loads(subprocess.check_output([programs / "python", "-I", interface.__file__]))
    with fresh_world() as world, contextlib.closing(Models()) as models:
        world.use_installed(programs)
        lists |= Tour(world, models).run()
    manual = "".join(page.read_text() for page in docs.glob("*.md"))
    documented = set(re.findall(r"\bGR(?:AITH)?_[A-Z_]+", manual))
    variables = {name: re.findall(r"GR[A-Z_]+", name) for name in lists["variables"]}
    if missed := documented.difference(*variables.values()):
        sys.exit(f"the manual has variables that tests/golden/tour.py does not look for: {sorted(missed)}")
    lists["variables"] = {name: {} for name, found in variables.items() if documented.issuperset(found)}
    return lists


def store_home(programs, archive):
    """Have the release fill a HOME, and pack that. Return what the release shows of an unpacked copy."""
    with homes.empty_world() as world, contextlib.closing(Models()) as models:
        world.use_installed(programs)
        made = Scenario(world, models).run()
        homes.pack(world, archive)
        origin = {"root": str(world.root), "hashed": made.pop("hashed")}
    with homes.empty_world() as world:
        world.use_installed(programs)
        move = homes.unpack(archive, origin, world)
        shown = json.dumps(homes.observe(world)).encode()
        return {"origin": origin, **made, "shown": json.loads(move.back(shown))}


def write_json(path, parts):
    """Write JSON with one entry of each part to a line, so that the file can be searched and compared."""
    blocks = []
    for part, entries in parts.items():
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in entries.items())
        blocks.append(f"{json.dumps(part)}: {{\n{lines}\n}}")
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


def main(commit):
    with tempfile.TemporaryDirectory(prefix="release", dir="/tmp") as temporary:
        source = Path(temporary, "source")
        export(commit, source)
        programs = install(source, Path(temporary, "venv"))
        (folder := GOLDEN / commit).mkdir(exist_ok=True)
        write_json(folder / "home.json", store_home(programs, folder / "home.tar.xz"))
        write_json(folder / "interface.json", describe_interface(programs, source / "docs"))


if __name__ == "__main__":
    main(*sys.argv[1:])
