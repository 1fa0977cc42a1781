"""The releases that have golden data, and their code from git's history."""

import json
import subprocess
from pathlib import Path

GOLDEN = Path(__file__).parent
CHECKOUT = GOLDEN.parents[1]
RELEASES = sorted(path.parent.name for path in GOLDEN.glob("*/interface.json"))


def load(release, name):
    return json.loads((GOLDEN / release / name).read_text())


def export(commit, folder, paths=()):
    """Write the files that `commit` has at `paths`, or all of its files, into `folder`."""
    archive = subprocess.run(["git", "archive", commit, *paths], cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        raise LookupError(
            f"the code of release {commit} is not in the history of {CHECKOUT} "
            f"({archive.stderr.decode().strip()}): use a full clone, or run `git fetch --unshallow`"
        )
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
