"""Fails if any of graith's modules import each other in a cycle. `make lint` runs it.

Imports inside functions and under TYPE_CHECKING count. import-linter's `acyclic_siblings` contract is not
enough, since it misses a cycle between a package's `__init__` and a module of that package.
"""

import graphlib
import sys

import grimp


def find_cycles(*packages):
    """Return the import cycles in the packages, each as a list of modules that ends with its first."""
    graph = grimp.build_graph(*packages, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in sorted(graph.modules)}
    cycles = []
    while True:
        try:
            graphlib.TopologicalSorter(imports).prepare()
        except graphlib.CycleError as error:
            cycles.append(cycle := error.args[1][::-1])
            imports[cycle[0]].remove(cycle[1])
        else:
            return cycles


if __name__ == "__main__":
    if cycles := find_cycles("protocol", "graithd", "gr"):
        sys.exit("\n".join(f"import cycle: {' -> '.join(cycle)}" for cycle in cycles))
