"""Checks that the lint for import cycles finds each kind of cycle."""

import pytest

from tests.import_cycles import find_cycles

CYCLES = {
    "lazy": {"one/a": "import one.b", "one/b": "def f():\n    import one.a"},
    "typing": {"one/a": "import one.b", "one/b": "if TYPE_CHECKING:\n    import one.a"},
    "package": {"one/__init__": "import one.a\nNAME = 1", "one/a": "from one import NAME"},
    "across": {"one/a": "import two.a", "two/a": "import one.b", "one/b": "import one.a"},
}


@pytest.mark.parametrize("modules", CYCLES.values(), ids=CYCLES)
def test_cycle_is_found(tmp_path, monkeypatch, modules):
    for name, source in ({"one/__init__": "", "two/__init__": "", "two/c": "import one.a"} | modules).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    (cycle,) = find_cycles("one", "two")
    assert set(cycle) == {name.removesuffix("/__init__").replace("/", ".") for name in modules}
