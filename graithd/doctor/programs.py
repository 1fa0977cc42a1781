"""What graith runs: git, the screen model and the agents."""

import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from graithd.agents.launch import check_launch, default_agent
from graithd.doctor.checks import CheckContext, CheckResult, output_of
from protocol.config.defaults import AGENTS, BUILTIN, SHELL
from protocol.errors import GraithError
from protocol.paths import tilde

MIN_GIT, MIN_GIT_FOR_MERGES = (2, 31), (2, 38)

_CLIS = {agent.command for name, agent in AGENTS.items() if name not in (BUILTIN, SHELL)}


def git(context: CheckContext) -> Iterator[CheckResult]:
    needed = f"install git {MIN_GIT[0]}.{MIN_GIT[1]} or later"
    if not shutil.which("git"):
        yield CheckResult("failure", "git is not on the PATH", needed)
        return
    version = output_of("git", "--version")
    if (found := tuple(map(int, re.findall(r"\d+", version)[:2]))) < MIN_GIT:
        yield CheckResult("failure", f"{version} is too old", needed)
    elif found < MIN_GIT_FOR_MERGES:
        yield CheckResult(
            "warning", f"{version} is too old for `gr conflicts` and `gr merge`", "install git 2.38 or later"
        )
    else:
        yield CheckResult("ok", version)


def screen_model(context: CheckContext) -> Iterator[CheckResult]:
    from graithd.terminal.screen import ghostty_problem

    if context.config.terminal.screen == "pyte":
        why, hint = "terminal.screen says so", 'set it to "auto"'
    elif problem := ghostty_problem():
        why, hint = problem, "it has builds for glibc Linux and macOS; there, install graith again"
    else:
        yield CheckResult("ok", "screens are modelled by libghostty")
        return
    cost = "output is handled 50 times more slowly or worse, and history does not reflow on a resize"
    yield CheckResult("warning", f"screens are modelled by pyte, since {why}: {cost}", hint)


def agents(context: CheckContext) -> Iterator[CheckResult]:
    config, env = context.config, dict(os.environ)
    default = default_agent(config, env)[0]

    def examine(name: str) -> CheckResult | None:
        label = f"{name} (the default)" if name == default else name
        try:
            program = check_launch(config, name, "", "", env)
        except GraithError as error:
            wanted = name == default or config.agents[name].command not in _CLIS
            return (
                CheckResult("failure" if name == default else "warning", error.message, error.hint)
                if wanted
                else None
            )
        if config.agents[name].command == BUILTIN:
            return CheckResult("ok", label)
        if os.path.basename(program) not in _CLIS:  # Any other program might take `--version` for work.
            return CheckResult("ok", f"{label}: {tilde(program)}")
        try:
            version = output_of(program, "--version").partition("\n")[0][:80]
        except GraithError as error:
            return CheckResult(
                "failure" if name == default else "warning", f"{label}: {error}", "reinstall it"
            )
        return CheckResult("ok", f"{label}: {version}, {tilde(program)}")

    names = list(dict.fromkeys([default, *config.agents]))
    with ThreadPoolExecutor() as pool:
        found = dict(zip(names, pool.map(examine, names), strict=True))
    yield from filter(None, found.values())
    if absent := [name for name in names if not found[name]]:
        yield CheckResult("ok", f"not installed: {', '.join(absent)}")
