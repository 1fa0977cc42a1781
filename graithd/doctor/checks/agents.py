"""Checks that the configured agents can be started, and reports their versions."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from graithd.agents.launch import check_launch, default_agent
from graithd.doctor.commands import output_of
from graithd.doctor.context import DoctorContext, DoctorResult
from protocol.config.defaults import AGENTS, BUILTIN, SHELL
from protocol.errors import GraithError
from protocol.paths import tilde

_CLIS = {agent.command for name, agent in AGENTS.items() if name not in (BUILTIN, SHELL)}


def check(context: DoctorContext) -> Iterator[DoctorResult]:
    config, env = context.config, dict(os.environ)
    default = default_agent(config, env)[0]

    def examine(name: str) -> DoctorResult | None:
        label = f"{name} (the default)" if name == default else name
        try:
            program = check_launch(config, name, "", "", env)
        except GraithError as error:
            wanted = name == default or config.agents[name].command not in _CLIS
            return (
                DoctorResult("failure" if name == default else "warning", error.message, error.hint)
                if wanted
                else None
            )
        if config.agents[name].command == BUILTIN:
            return DoctorResult("ok", label)
        if os.path.basename(program) not in _CLIS:  # An unknown program might treat `--version` as a task.
            return DoctorResult("ok", f"{label}: {tilde(program)}")
        try:
            version = output_of(program, "--version").partition("\n")[0][:80]
        except GraithError as error:
            return DoctorResult(
                "failure" if name == default else "warning", f"{label}: {error}", "reinstall it"
            )
        return DoctorResult("ok", f"{label}: {version}, {tilde(program)}")

    names = list(dict.fromkeys([default, *config.agents]))
    with ThreadPoolExecutor() as pool:
        found = dict(zip(names, pool.map(examine, names), strict=True))
    yield from filter(None, found.values())
    if absent := [name for name in names if not found[name]]:
        yield DoctorResult("ok", f"not installed: {', '.join(absent)}")
