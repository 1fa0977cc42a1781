"""Loading the config, and the descriptions of its keys."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from protocol.config import schema
from protocol.config.load import load_config, parse_config, parse_table
from protocol.config.reference import sections
from protocol.durations import parse_duration
from protocol.errors import GraithError
from protocol.keys import Key, parse_key


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "config.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return load


def test_missing_and_empty_files_give_the_defaults(load, tmp_path):
    config, warnings = load("")
    assert (config, warnings) == load_config(tmp_path / "missing.toml")
    shipped = ["claude", "codex", "opencode", "gemini", "cursor", "agy", "builtin", "shell"]
    assert [name for name in config.agents if name in shipped] == shipped  # A new adapter may add others.


def test_bom_crlf_and_blank_lines_change_nothing(load):
    clean = 'github_username = "修复"\n[status]\nttl = "1h30m"\n'
    assert load("\ufeff" + clean.replace("\n", "\r\n\r\n")) == load(clean)
    assert load(clean)[0].status.ttl == 5400


def test_rules_with_a_bom_and_crlf_load_as_clean_ones_do(load, tmp_path):
    rules = "state = 'approval'\nscreen = '''Run it\\?\n1\\. Yes'''\n"
    clean = f"[[agents.x.rules]]\n{rules}"
    assert load(clean)[0].agents["x"].rules[0].screen == "Run it\\?\n1\\. Yes"

    def from_windows(text):
        return "\ufeff" + text.replace("\n", "\r\n")

    assert load(from_windows(clean)) == parse_config(from_windows(clean), tmp_path) == load(clean)
    assert (
        parse_table(from_windows(rules), tmp_path, schema.DetectionRule)
        == load(clean)[0].agents["x"].rules[0]
    )


def test_every_key_has_a_description():
    tables = [kind for kind in msgspec.Struct.__subclasses__() if kind.__module__ == schema.__name__]
    assert {schema.Config, schema.DetectionRule} <= set(tables)
    assert all(key.meaning for kind in tables for _, keys in sections(kind) for key in keys)


def test_a_key_without_a_description_is_an_error():
    with pytest.raises(ValueError, match=r"status\.colour has no description"):
        list(
            sections(
                msgspec.defstruct(schema.StatusConfig.__name__, [("ttl", int, 0), ("colour", str, "")]),
                "status",
            )
        )


def test_agent_tables_override_the_shipped_agent_key_by_key(load):
    agents = load("[agents.claude]\nargs = []\n[agents.aider]\n")[0].agents
    assert (agents["claude"].args, agents["claude"].resume_args[0]) == ([], "--resume")
    assert agents["aider"].command == "aider"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('fetch_on_create = "yes"', "fetch_on_create: expected boolean, got string"),
        ("[agents.x]\nargs = [1]", "agents.x.args[0]: expected string, got integer"),
        ("agents = 1", "agents: expected table"),
        ('[status]\nttl = "soon"', "status.ttl: 'soon' is not a duration"),
        ("[status]\nttl = 5", "status.ttl: expected a duration"),
        ('[status_bar]\nposition = "left"', "status_bar.position: "),
        ("[messages]\nmax_per_stream = -1", "messages.max_per_stream: "),
        ('[keybindings]\nprefix = "hyper+b"', "prefix: 'hyper+b' is not a key"),
        ("a = 1\nb = = 2", "line 2"),
        (b"# caf\xe9", "not UTF-8"),
    ],
)
def test_errors_name_the_file_and_the_key_or_line(load, content, cause):
    with pytest.raises(GraithError, match=r"config\.toml") as raised:
        load(content)
    assert cause in raised.value.message


def test_unknown_names_warn_with_the_nearest_known_one(load):
    content = """
        default_agnet = "x"
        sandbox.network.blok = true
        agents.x = { comand = "x", args = ["{sesion_id}"], sandbox.read_dir = [] }
    """
    guesses = [warning.rpartition("did you mean ")[2] for warning in load(content)[1]]
    assert guesses == ["default_agent?", "block?", "command?", "read_dirs?", "session_id?"]


def test_a_chosen_key_is_taken_from_the_action_that_had_it(load):
    bound = load('[keybindings]\ndetach = "x"\nshell = ""')[0].keybindings.bound()
    assert bound["detach"] == "x"
    assert not bound.keys() & {"delete_session", "shell"}


def test_keys():
    assert [parse_key(key).legacy for key in ("ctrl+b", "Ctrl+A", "ctrl+space", "alt+x", "+", "R")] == [
        *(b"\x02", b"\x01", b"\x00", b"\x1bx", b"+", b"R")
    ]
    assert parse_key("alt++") == Key("+", alt=True)


@given(st.integers(0, 999), st.integers(0, 999), st.integers(0, 999))
def test_durations_add_up(days, minutes, seconds):
    assert parse_duration(f"{days}d{minutes}m {seconds}s") == days * 86400 + minutes * 60 + seconds


@given(st.text("0123456789.smhdw-+ctrlae "))
def test_parsers_give_a_value_or_quote_what_is_wrong(text):
    for parse in parse_duration, parse_key:
        try:
            parse(text)
        except ValueError as error:
            assert repr(text) in str(error)
