import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gr.commands.shared.config_file import drops_comments, split_key, with_key
from protocol.config.document import flattened
from protocol.config.load import load_config, parse_config
from protocol.config.reference import template
from protocol.durations import exact_duration, parse_duration

SAVED = """\
# Mine, 修复
branch_prefix = "me"  # short

[agents.claude]
env = { A = "1" }  # inline

[status]
# How long
ttl = "1m"
"""


@pytest.mark.parametrize(("bom", "end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_set_keeps_comments_line_ends_and_the_link(world, bom, end):
    target = world.home / "dotfile"
    target.write_bytes((bom + SAVED.replace("\n", end)).encode())
    target.chmod(0o640)
    world.config.unlink()
    world.config.symlink_to(target)
    values = {
        "branch_prefix": ("été", "été"),
        "fetch_on_create": ("false", False),
        "status.ttl": ("90s", "90s"),
        "keybindings.detach": ("1", "1"),
        "agents.claude.env.B": ("-x", "-x"),
        "agents.mine.args": ('["--a", "b c"]', ["--a", "b c"]),
        'builtin.models."a/b.1".context_window': ("8000", 8000),
        "prices.m": ("{input = 1, output = 2}", {"input": 1, "output": 2}),
    }
    for key, (text, _) in values.items():
        world.gr("config", "set", key, text)
    assert {key: world.json("config", "get", key)["value"] for key in values} == {
        k: v for k, (_, v) in values.items()
    }
    text = target.read_bytes().decode()
    assert text.startswith("\ufeff") == bool(bom)
    assert all(comment in text for comment in ("# Mine, 修复", "# short", "# inline", "# How long"))
    assert (
        text.count("\n") == text.count(end)
        and world.config.is_symlink()
        and target.stat().st_mode & 0o777 == 0o640
    )
    world.gr("config", "unset", "status.ttl")
    assert world.gr("config", "get", "status.ttl") == "5m\n"
    assert not world.daemon()["running"]


def test_a_change_that_would_not_load_is_not_made(world):
    before = world.config.read_text()
    for key, value, words in [
        ("status.tll", "1m", "did you mean ttl?"),
        ("status.ttl", "soon", "not a duration"),
        ("terminal.scrollback", "-1", ">= 0"),
        ("default_agent.x", "1", "not a table"),
        ("a..b", "1", "is not a key"),
    ]:
        assert words in world.refused("config", "set", key, value)["text"]
    assert world.config.read_text() == before
    assert "did you mean status.ttl?" in world.refused("config", "get", "status.tl")["text"]
    world.config.write_text("fetch_on_create = 3\nbranch_prefix = 3\n")
    assert "branch_prefix" in world.run("config", "set", "fetch_on_create", "true").stderr
    world.gr("config", "set", "branch_prefix", "me")


def test_show_and_diff_hide_secrets(world):
    world.config.write_text("""
        [notifications]
        command = "curl https://ntfy.example/hush1"
        [agents.mine]
        args = ["--api-key", "hush2", "--token=hush3", "--plain", "{session_id}"]
        env = { MY_KEY = "hush4", URL = "https://me:hush5@host/", X = "sk-hush6abcdefghijklmnop", DARK = "1" }
        """)
    for command in "show", "diff":
        for text in world.gr("config", command), world.gr("config", command, "--json"):
            assert "hush" not in text and "--plain" in text and "{session_id}" in text
    assert "hush" not in world.gr("config", "get", "agents")
    assert world.gr("config", "get", "agents.mine.env.MY_KEY") == "hush4\n"
    assert parse_config(world.gr("config", "show", "--reveal"), world.config) == load_config(world.config)
    changes = {each["key"]: each for each in world.json("config", "diff")["changes"]}
    assert len(changes) == 6 and changes["agents.mine.env.DARK"]["value"] == "1"


def test_reset_keeps_a_backup_and_edit_checks_the_result(world):
    world.config.write_bytes(b"broken \xff")
    backup = world.json("config", "reset")["backup"]
    assert Path(backup).read_bytes() == b"broken \xff"
    assert world.gr("config", "diff") == "Everything is at its default.\n"
    world.config.unlink()
    error = world.refused("config", "edit", env={"EDITOR": "sed -i.old '$a\\\nnonsense'"})
    assert "config.toml" in error["message"] and world.config.read_text().endswith("nonsense\n")


def test_a_change_goes_to_the_running_daemons_file_and_takes_effect(world):
    (other := world.home / "other.toml").write_text('default_agent = "shell"\n')
    world.gr("--config", other, "daemon", "start")
    assert world.gr("config", "path") == f"{other}\n"
    assert world.json("config", "set", "branch_prefix", "fresh")["reloaded"]
    assert world.new("a")["branch"].startswith("fresh/a-")


def test_the_template_holds_the_defaults(tmp_path):
    uncommented = "\n".join(line[2:] for line in template().splitlines()[1:])
    config, warnings = parse_config(uncommented, tmp_path)
    config.sandbox.network = None  # An empty table is no limit either.
    assert (config, warnings) == parse_config("", tmp_path) and len(tomllib.loads(uncommented)) > 10


@given(st.integers(0, 10**9))
def test_a_duration_is_written_as_it_reads(milliseconds):
    assert parse_duration(exact_duration(milliseconds / 1000)) == pytest.approx(milliseconds / 1000)


SHAPES = [
    'agents.claude.args = ["--x"]\ndefault_agent = "shell"\nsandbox.enabled = false',
    '[agents]\nclaude.args = ["--x"]\ncodex = { env = { A = "1" } }\n\n# Kept\n[status]\nttl = "1m"',
    '[agents.claude.env]\nA = "1"\n[sandbox]\n[agents.codex]\n'
    '[[agents.codex.rules]]\nstate = "ready"\ntitle = "x"',
    template(),
]
KEYS = "agents.claude.env.A", "agents.codex.env.B", "agents.new.command", "branch_prefix", "sandbox.command"


@given(st.sampled_from(SHAPES), st.lists(st.sampled_from(KEYS), max_size=4))
def test_set_changes_one_key_however_the_file_is_written(tmp_path_factory, text, keys):
    (path := tmp_path_factory.getbasetemp() / "shape.toml").write_text(text)
    for key in keys:
        path.write_text(with_key(path, split_key(key), "set"))
    assert flattened(tomllib.loads(path.read_text())) == flattened(tomllib.loads(text)) | dict.fromkeys(
        keys, "set"
    )
    assert not drops_comments(text, path.read_text())


def test_unset_keeps_a_file_that_loads_and_a_backup_of_its_comments(world):
    world.config.write_text("[prices.a]\ninput = 1\noutput = 2\n\n# A note\n[status]\n")
    assert "missing required" in world.refused("config", "unset", "prices.a.input")["text"]
    assert "# A note" in Path(world.json("config", "unset", "prices")["backup"]).read_text()
