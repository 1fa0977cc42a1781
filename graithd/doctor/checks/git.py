"""Checks that git is installed, and is recent enough."""

import re
import shutil
from collections.abc import Iterator

from graithd.doctor.commands import git_output
from graithd.doctor.context import DoctorContext, DoctorResult

MIN_GIT, MIN_GIT_FOR_MERGES = (2, 31), (2, 38)


def check(context: DoctorContext) -> Iterator[DoctorResult]:
    needed = f"install git {MIN_GIT[0]}.{MIN_GIT[1]} or later"
    if not shutil.which("git"):
        yield DoctorResult("failure", "git is not on the PATH", needed)
        return
    version = git_output(None, "--version")
    if (found := tuple(map(int, re.findall(r"\d+", version)[:2]))) < MIN_GIT:
        yield DoctorResult("failure", f"{version} is too old", needed)
    elif found < MIN_GIT_FOR_MERGES:
        yield DoctorResult(
            "warning", f"{version} is too old for `gr conflicts` and `gr merge`", "install git 2.38 or later"
        )
    else:
        yield DoctorResult("ok", version)
