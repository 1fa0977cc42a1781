"""Measures ten merges through the queue, in a Python project whose `setup` makes a real virtualenv."""

import shlex
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import Measurement

SESSIONS, FILES, TEST_SECONDS = 10, 500, 3

PYPROJECT = """
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "app"
version = "1"
dependencies = ["pytest", "rich"]
"""
SETUP = f"{shlex.quote(sys.executable)} -m venv .venv && .venv/bin/pip install --quiet --editable ."
CHECK = ".venv/bin/pytest --quiet"


def merges(world):
    world.env |= _pip_settings()
    for folder in "app", "tests":
        (world.repo / folder).mkdir()
    for n in range(FILES):
        (world.repo / f"app/module_{n}.py").write_text(f"NUMBER = {n}\n")
    files = {
        "app/__init__.py": "",
        "pyproject.toml": PYPROJECT,
        ".gitignore": ".venv\n__pycache__\n.pytest_cache\n",
        "tests/test_slow.py": f"import time\n\ndef test_slow():\n    time.sleep({TEST_SECONDS})\n",
    }
    for name, text in files.items():
        (world.repo / name).write_text(text)
    world.git("add", ".")
    world.git("commit", "-m", "Add a project")
    names = [f"s{n}" for n in range(SESSIONS)]
    for n, name in enumerate(names):
        tree = Path(world.new(name)["worktree_path"])
        world.commit(tree, f"app/module_{n}.py", "NUMBER = 0\nCHANGED = True\n")
        world.commit(tree, f"app/added_{n}.py", f"NUMBER = {n}\n")
        test = f"from app.added_{n} import NUMBER\n\ndef test_number():\n    assert NUMBER == {n}\n"
        world.commit(tree, f"tests/test_{n}.py", test)
    (world.repo / ".graith.toml").write_text(f'setup = "{SETUP}"\ncheck = "{CHECK}"\n')
    world.gr("trust")

    def by_hand(script):
        began = time.perf_counter()
        subprocess.run(
            script, shell=True, cwd=world.repo, env=world.env, stdout=subprocess.DEVNULL, check=True
        )
        return time.perf_counter() - began

    by_hand(f"{SETUP} && rm -r .venv")  # This fills pip's cache.
    floor = by_hand(SETUP) + sum(by_hand(CHECK) for _ in names)
    seconds = by_hand(f"gr merge {' '.join(names)} 2>/dev/null")
    yield Measurement(
        "Ten merges, each with a check of 3 s", seconds, floor, "s", "the checks and one `setup`", 1.5
    )


def _pip_settings():
    """Return this machine's pip config as environment variables, since the benchmark's own HOME lacks it."""
    listing = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    pairs = (line.partition("=")[::2] for line in listing.splitlines())
    return {
        f"PIP_{key.rpartition('.')[2].upper().replace('-', '_')}": value.strip("'") for key, value in pairs
    }
