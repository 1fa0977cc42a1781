"""What graith runs: git, the screen model and the agents."""

import os
import re
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from graithd.agents.launch import check_launch, default_agent
from graithd.doctor.examination import Found, Installation, output_of
from protocol.config.defaults import AGENTS, BUILTIN, SHELL
from protocol.errors import GraithError
from protocol.paths import tilde

OLDEST_GIT, MERGING_GIT = (2, 31), (2, 38)

_CLIS = {agent.command for name, agent in AGENTS.items() if name not in (BUILTIN, SHELL)}


def git(installation: Installation) -> Iterator[Found]:
    needed = f"install git {OLDEST_GIT[0]}.{OLDEST_GIT[1]} or later"
    if not shutil.which("git"):
        yield Found("failure", "git is not on the PATH", needed)
        return
    version = output_of("git", "--version")
    if (found := tuple(map(int, re.findall(r"\d+", version)[:2]))) < OLDEST_GIT:
        yield Found("failure", f"{version} is too old", needed)
    elif found < MERGING_GIT:
        yield Found(
            "warning", f"{version} is too old for `gr conflicts` and `gr merge`", "install git 2.38 or later"
        )
    else:
        yield Found("ok", version)


def screen_model(installation: Installation) -> Iterator[Found]:
    from graithd.terminal.screen import ghostty_problem

    if installation.config.terminal.screen == "pyte":
        why, hint = "terminal.screen says so", 'set it to "auto"'
    elif problem := ghostty_problem():
        why, hint = problem, "it has builds for glibc Linux and macOS; there, install graith again"
    else:
        yield Found("ok", "screens are modelled by libghostty")
        return
    cost = "output is handled 50 times more slowly or worse, and history does not reflow on a resize"
    yield Found("warning", f"screens are modelled by pyte, since {why}: {cost}", hint)


def agents(installation: Installation) -> Iterator[Found]:
    config, env = installation.config, dict(os.environ)
    default = default_agent(config, env)[0]

    def examine(name: str) -> Found | None:
        label = f"{name} (the default)" if name == default else name
        try:
            program = check_launch(config, name, "", "", env)
        except GraithError as error:
            wanted = name == default or config.agents[name].command not in _CLIS
            return (
                Found("failure" if name == default else "warning", error.message, error.hint)
                if wanted
                else None
            )
        if config.agents[name].command == BUILTIN:
            return Found("ok", label)
        if os.path.basename(program) not in _CLIS:  # Any other program might take `--version` for work.
            return Found("ok", f"{label}: {tilde(program)}")
        try:
            version = output_of(program, "--version").partition("\n")[0][:80]
        except GraithError as error:
            return Found("failure" if name == default else "warning", f"{label}: {error}", "reinstall it")
        return Found("ok", f"{label}: {version}, {tilde(program)}")

    names = list(dict.fromkeys([default, *config.agents]))
    with ThreadPoolExecutor() as pool:
        found = dict(zip(names, pool.map(examine, names), strict=True))
    yield from filter(None, found.values())
    if absent := [name for name in names if not found[name]]:
        yield Found("ok", f"not installed: {', '.join(absent)}")
