"""Checks that a class name means one thing, so that searching for it finds one definition."""

import ast
from collections import defaultdict
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]
# Each is both a tool of the built-in agent and a wire message, whose public names are their class names.
FIXED_BY_INTERFACES = {"ListSessions", "ReadOutput"}


def test_no_public_class_name_is_defined_in_two_modules():
    modules = defaultdict(set)
    for package in "protocol", "graithd", "gr":
        paths = sorted((CHECKOUT / package).rglob("*.py"))
        assert paths, f"{package} is not in {CHECKOUT}"
        for path in paths:
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.ClassDef) and not node.name.startswith("_"):
                    modules[node.name].add(str(path.relative_to(CHECKOUT)))
    for name in FIXED_BY_INTERFACES:
        assert len(modules.pop(name)) == 2
    repeated = [f"{name}: {', '.join(sorted(paths))}" for name, paths in modules.items() if len(paths) > 1]
    assert not repeated, "Give each of these classes a name of its own:\n" + "\n".join(sorted(repeated))
