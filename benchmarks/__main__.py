"""Prints the table in docs/performance.md. Arguments name the benchmarks to run; the default is all."""

import sys

from benchmarks import (
    agent,
    agent_history,
    commands,
    conflicts,
    hosts,
    merging,
    messages,
    sandbox,
    scale,
    screens,
    terminal,
)
from tests.support.world import fresh_world

BENCHMARKS = [
    *(terminal.cat, terminal.echo, terminal.flood, commands.commands),
    *(scale.idle, scale.history, messages.publish, messages.unread, screens.screens, sandbox.sandbox),
    sandbox.large_repository,
    *(agent.agent, conflicts.radar, conflicts.pairs, merging.merges, agent_history.recall, hosts.remote),
]

by_name = {benchmark.__name__: benchmark for benchmark in BENCHMARKS}
if unknown := set(sys.argv[1:]) - by_name.keys():
    sys.exit(f"no benchmark {', '.join(unknown)}: choose from {', '.join(by_name)}")
print("| Work | graith | Against | Ratio | Target |\n|---|---|---|---|---|")
for name in sys.argv[1:] or by_name:
    with fresh_world() as world:
        for work, ours, theirs, unit, peer, target in by_name[name](world):
            verdict = f"{target}" if ours / theirs <= target else f"{target}, **missed**"
            cells = (
                work,
                f"{ours:.4g} {unit}",
                f"{peer}: {theirs:.4g} {unit}",
                f"{ours / theirs:.2f}",
                verdict,
            )
            print("|", " | ".join(cells), "|", flush=True)
