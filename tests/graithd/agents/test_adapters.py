"""Adding an agent CLI takes one file, and a forgotten declaration or step stops graith at once."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from graithd.agents.adapter import ProtectedFolder
from graithd.agents.catalog import ADAPTERS
from graithd.agents.clis import load_adapters
from graithd.agents.export import check_declarations, check_exported, module_source
from protocol import agent_clis
from protocol.config.defaults import AGENTS
from protocol.errors import GraithError

CHECKOUT = Path(agent_clis.__file__).parents[1]
MADE_UP = Path(__file__).with_name("made_up_cli.py").read_text()
USE_IT = """
import json, os
from pathlib import Path
from graithd.agents.launch import agent_arguments
from graithd.agents.rules import rules_for
from graithd.sandbox.settings import sandbox_settings_for
from protocol.config.load import parse_config

text = '''
sandbox = {enabled = true, backend = "nono", write_dirs = ["~/.acme"]}
agents.mine.adapter = "acme"
'''
config, _ = parse_config(text, Path("config.toml"))
mine = config.agents["mine"]
print(json.dumps({
    "command": config.agents["acme"].command,
    "argv": agent_arguments("mine", mine, "begin", {"model": "big", "prompt": "hi"}, []),
    "rules": [rule.id for rule in rules_for(mine, "acme")],
    "writable": sandbox_settings_for(config, mine.sandbox, dict(os.environ), print).write,
}))
"""


def made_up_adapter(source=MADE_UP):
    exec(source, module := {})
    return module["ADAPTER"]


def test_a_new_cli_takes_one_file_and_the_export(tmp_path):
    home, copy = tmp_path.resolve() / "home", tmp_path / "copy"
    (home / ".acme/logs").mkdir(parents=True)
    for package in "protocol", "graithd":
        shutil.copytree(CHECKOUT / package, copy / package)

    def python(*args):
        env = {"HOME": str(home)}
        return subprocess.run([sys.executable, *args], cwd=copy, env=env, capture_output=True, text=True)

    (copy / "graithd/agents/clis/acme.py").write_text(MADE_UP)
    assert "run `python -m graithd.agents.export`" in python("-c", USE_IT).stderr
    assert python("-m", "graithd.agents.export").stderr == ""
    used = python("-c", USE_IT)
    assert used.stderr == ""
    assert json.loads(used.stdout) == {
        "command": "acme",
        "argv": ["--llm", "big", "--ask=hi"],
        "rules": ["prompt"],
        "writable": [str(home / ".acme/logs")],
    }


@pytest.mark.parametrize(
    "name",
    [
        *("name", "defaults", "conversation_options", "rules", "protected_folders", "home_variables"),
        *("login_files", "command_markers", "inject", "home", "resume", "fork", "find", "charge"),
        "unreachable_login",
    ],
)
def test_an_adapter_that_omits_a_declaration_does_not_import(name):
    source = MADE_UP.replace(f"    {name} = ", "    other = ").replace(f"def {name}(", "def other(")
    with pytest.raises(TypeError, match=rf"\b{name}\b"):
        made_up_adapter(source)


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("protected_folders", (), "has no protected_folders"),
        ("protected_folders", (ProtectedFolder("", ".other"),), "links to ~/.acme/login"),
        ("login_files", (".acme/key",), "does not share ~/.acme/key"),
        ("rules", 'rules = [{ state = "ready", screen = "(" }]', "not a regular expression"),
        ("rules", 'rules = [{ state = "ready", screen = "a", empty_promt = true }]', "empty_prompt?"),
    ],
)
def test_a_wrong_declaration_is_not_exported(name, value, cause):
    check_declarations(adapter := made_up_adapter())
    setattr(adapter, name, value)
    with pytest.raises((TypeError, GraithError)) as raised:
        check_declarations(adapter)
    assert cause in str(raised.value)


def test_a_folder_that_was_declared_and_not_exported_is_an_error(monkeypatch):
    adapters = load_adapters()
    monkeypatch.setattr(adapters["codex"], "protected_folders", (ProtectedFolder("", ".more"),))
    with pytest.raises(RuntimeError, match=r"PROTECTED_FOLDERS .* out of date"):
        check_exported(adapters)


def test_the_shipped_adapters_are_valid_and_exported():
    for name, adapter in ADAPTERS.items():
        assert adapter.parsed_rules() and AGENTS[name] == adapter.defaults
    for adapter in load_adapters().values():
        check_declarations(adapter)
    assert Path(agent_clis.__file__).read_text() == module_source(load_adapters())
