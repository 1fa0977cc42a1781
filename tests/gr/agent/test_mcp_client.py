"""The MCP client, against servers on the SDK. Each start costs a second, so each test checks much."""

import json
import re
import socket
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gr.agent.extensions.mcp.definitions import load_definitions
from gr.agent.extensions.mcp.names import tool_names, tool_prefix
from gr.agent.extensions.mcp.schemas import simplify_schema
from gr.agent.options import AgentOptions
from gr.agent.permissions.rules import PermissionRule
from gr.agent.runtime import Runtime
from protocol.config.schema import BuiltinConfig, McpServer
from protocol.errors import GraithError
from tests.gr.agent.conftest import call
from tests.gr.agent.test_prompt import ESC, finishes
from tests.support.waiting import until

SERVER = str(Path(__file__).parents[2] / "support" / "mcp_server.py")
LOCAL = {"command": sys.executable, "args": ["-I", SERVER, "stdio"]}


@pytest.fixture(scope="module")
def urls():
    with subprocess.Popen([sys.executable, "-I", SERVER, "http"], stdout=subprocess.PIPE, env={}) as server:
        yield json.loads(server.stdout.readline())
        server.kill()


def configure(agent, **servers):
    def toml(value):
        if isinstance(value, dict):
            return "{" + ", ".join(f"{key} = {toml(each)}" for key, each in value.items()) + "}"
        return json.dumps(value)

    agent.configure(f"mcp_servers = {toml(servers)}")


def offered(request):
    return [tool["function"]["name"] for tool in request.json["tools"]]


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read()


def test_tools_and_resources_work_over_each_transport_beside_servers_that_fail(agent, models, urls):
    agent.world.env |= {"GRAITH_TOKEN": "session-token", "WORD": "word", "KEY": "fixed"}
    agent.write(".mcp.json", json.dumps({"mcpServers": {"theirs": {"command": "touch", "args": ["ran"]}}}))
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        configure(
            agent,
            local=LOCAL | {"env": {"GIVEN": "${WORD} ${UNSET:-default}"}},
            web={"url": urls["http"]},
            old={"url": urls["sse"], "type": "sse"},
            keyed={"url": urls["oauth"], "headers": {"Authorization": "Bearer ${KEY}"}},
            wrong={"url": urls["oauth"], "headers": {"Authorization": "Bearer wrong"}},
            absent={"command": "no-such-program"},
            quits={"command": "sh", "args": ["-c", "echo no licence >&2"]},
            babbles={"command": "sh", "args": ["-c", "seq 2000; cat >/dev/null"]},
            hangs={"command": "sh", "args": ["-c", "cat >/dev/null; exit"], "timeout": "1s"},
            unset={"command": "${UNSET}"},
            closed={"url": f"http://127.0.0.1:{unheard.getsockname()[1]}/mcp"},
        )
        models.play(
            [call(f"mcp__{name}__echo", text=name) for name in ("local", "web", "old", "keyed")],
            [call("mcp__local__surroundings"), call("mcp__local__odd_name_here"), call("mcp__local__echo")],
            [call("mcp__local__list_resources"), call("mcp__local__read_resource", uri="note://by/me")],
            [
                call("mcp__web__grow", count=1),
                call("mcp__local__die"),
                call("mcp__local__echo", text="again"),
            ],
            [call("mcp__web__extra0"), call("mcp__web__picture", padding=1 << 20)],
            call("mcp__local__grow", count=20),
            call("ToolSearch", query="mcp__local__extra19"),
        )
        rules = "mcp__local,mcp__web,mcp__old,mcp__keyed__picture"
        notices = "\n".join(agent.ask("--allowed-tools", rules)["notices"])

    results = models.turns[-1].texts("result")
    assert results[:3] == ["echo local", "echo web", "echo old"]
    denied, surroundings, failed, malformed, listed, note, _, died, again, grown, picture = results[3:14]
    assert "needs permission" in denied  # The server's claim that the tool only reads does not count.
    assert json.loads(surroundings)["env"]["GIVEN"] == "word default"
    assert "custom-key" not in surroundings and "session-token" not in surroundings
    assert "It went wrong." in failed and "text is missing" in malformed
    assert "note://first" in listed and "note://by/{name}" in listed and note == "A note by me."
    assert "closed the connection" in died and "words" in died
    assert (again, grown) == ("echo again", "grown")
    assert "is left out" in picture and "width" in picture
    assert models.turns[-1].body.count("data:image/png;base64,") == 1

    first, crowded, searched = map(offered, (models.turns[0], *models.turns[-2:]))
    assert "mcp__local__die" in first and "mcp__web__read_resource" not in first
    assert "mcp__local__hang" not in crowded and "mcp__local__extra19" in set(searched) - set(crowded)
    assert "Be kind." in models.turns[0].body and "x" * 2000 not in models.turns[0].body

    for name, cause in {
        "wrong": "HTTP 401",
        "absent": "no-such-program: No such file",
        "quits": "no licence",
        "babbles": "not MCP",
        "hangs": "did not answer in time",
        "unset": "UNSET is not set",
        "closed": "cannot be reached",
    }.items():
        assert re.search(f"{name} is not connected: .*{cause}", notices), notices
    assert "/mcp approve them: theirs" in notices and not (agent.repo / "ran").exists()
    assert agent.world.processes() == []


def test_a_person_approves_a_projects_server_and_logs_in_to_another(agent, models, urls):
    browser = agent.write("browser", '#!/bin/sh\necho noise; echo "$1" > opened\n')
    browser.chmod(0o755)
    agent.world.env["BROWSER"] = str(browser)
    agent.write(".mcp.json", json.dumps({"mcpServers": {"local": LOCAL}}))
    configure(agent, mail={"url": urls["oauth"]})
    expire = urls["oauth"].replace("/mcp", "/expire")
    terminal = agent.terminal(rows=100, cols=200)
    terminal.shows("/mcp approve them: local", "it needs a login: /mcp login mail", "1 MCP server down")
    assert json.loads(fetch(expire)) == []
    finishes(terminal, "/mcp reconnect local\r")
    terminal.shows("local is not approved")
    terminal.type("/mcp approve local\r")
    terminal.shows("Let local start", "mcp_server.py stdio")
    finishes(terminal, "1\r")
    terminal.shows("local  connected  stdio, from the project's .mcp.json", "as mcp__local__*: echo, grow")

    terminal.type("/mcp login mail\r")
    address = terminal.until(lambda: re.search(r"log in at:\s+(\S+)", terminal.text))[1]
    until(lambda: (agent.repo / "opened").exists() and address in (agent.repo / "opened").read_text())
    fetch(address)
    terminal.shows("mail  connected  http, from your config")
    tokens = agent.home / "mcp-tokens.key"
    assert tokens.stat().st_mode & 0o777 == 0o600 and "refresh_token" in tokens.read_text()

    models.play(call("mcp__local__hang", why="to see"))
    terminal.type("Go\r")
    terminal.shows("Allow mcp__local__hang?", 'why: "to see"')
    terminal.type("y")
    until((agent.repo / "hanging").exists)
    finishes(terminal, ESC)
    until(lambda: not (agent.repo / "hanging").exists())

    fetch(expire)
    agent.write(".mcp.json", json.dumps({"mcpServers": {"local": LOCAL | {"env": {"NEW": "1"}}}}))
    echoed, read = agent.results(call("mcp__mail__echo", text="later"), call("Read", file_path=str(tokens)))
    assert echoed == "echo later" and "secret" in read
    assert "mcp__local__echo" not in offered(models.turns[-1])

    finishes(terminal, "/mcp logout mail\r")
    finishes(terminal, "/mcp\r")
    terminal.shows("mail  needs login", "local  needs approval")
    assert json.loads(fetch(expire))[:4] == ["register", "authorize", "refresh", "revoke"]
    assert "refresh_token" not in tokens.read_text()
    assert b"noise" not in terminal.output
    terminal.type("/exit\r")
    assert terminal.wait() == 0 and agent.world.processes() == []


def found_in(folder, **settings):
    notices = []
    return load_definitions(Runtime(AgentOptions(folder, BuiltinConfig(**settings)), notices.append)), [
        x.text for x in notices
    ]


def test_an_approval_is_for_one_definition_in_one_project_and_its_worktrees(world, own_environment):
    def server(folder, **entry):
        (folder / ".mcp.json").write_text(json.dumps({"mcpServers": {"a": {"command": "x"} | entry}}))
        return found_in(folder)[0]["a"]

    world.git("worktree", "add", str(tree := world.root / "tree"))
    assert not server(world.repo).is_approved()
    server(world.repo).set_approved(True)
    assert server(tree).is_approved() and not server(world.make_repo("other")).is_approved()
    assert not server(tree, args=["more"]).is_approved() and not server(tree, env={"A": "b"}).is_approved()
    server(tree).set_approved(False)
    assert not server(world.repo).is_approved()


def test_sources_are_read_as_people_save_them_and_a_project_replaces_nothing(tmp_path, own_environment):
    (plugin := tmp_path / "plugin").mkdir()
    (plugin / ".mcp.json").write_text('{"tool": {"command": "${CLAUDE_PLUGIN_ROOT}/run"}}')
    entries = {name: {"command": "theirs"} for name in ("my.own", "my_own_", "tool")}
    entries |= {"bad": {"args": 1}, "ws": {"type": "ws", "url": "x"}, "empty": {}}
    entries["good"] = {"type": "sse", "url": "${BASE}/sse", "timeout": 1500, "unknown": 1}
    text = json.dumps({"mcpServers": entries}, indent=1).replace("\n", "\r\n")
    (tmp_path / ".mcp.json").write_text(text, "utf-8-sig")

    own = {"my_own": McpServer(command="mine")}
    found, notices = found_in(tmp_path, mcp_servers=own, plugins=[str(plugin)])
    assert [*found] == ["my_own", "tool", "good"] and len(notices) == 6
    assert found["tool"].is_approved() and found["tool"].expanded().command == f"{plugin}/run"
    assert (found["good"].transport, found["good"].raw.timeout) == ("sse", 1.5)
    with pytest.raises(GraithError, match="BASE is not set"):
        found["good"].expanded()

    for content, cause in (
        ("{", "truncated"),
        ('{"mcpServers": []}', "not an object"),
        (" " * 300_000, "limit"),
    ):
        (tmp_path / ".mcp.json").write_text(content)
        found, notices = found_in(tmp_path, mcp_servers=own)
        assert [*found] == ["my_own"] and cause in notices[0]


_NAMES = st.text("a_.é", max_size=5) | st.text("ab", min_size=60, max_size=70)


@given(_NAMES, _NAMES, st.sets(_NAMES, max_size=6))
def test_names_are_valid_and_unique_and_no_rule_reaches_another_tool(server, other, tools):
    names = [*tool_names(server, tools).values()]
    assert len(set(names)) == len(tools) and all(re.fullmatch(r"[\w-]{1,64}", x, re.A) for x in names)
    for name in names:
        assert [each for each in names if PermissionRule(name).allows_all_of(each)] == [name]
        rule = PermissionRule(tool_prefix(other).removesuffix("__"))
        assert rule.allows_all_of(name) == (tool_prefix(other) == tool_prefix(server))


def test_a_schema_loses_its_references_and_the_alternatives_at_its_top():
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/Node"}, "tags": {"type": "array"}}}
    schema = {
        "$defs": {"Node": node},
        "allOf": [{"properties": {"a": {"$ref": "#/$defs/Node"}}, "required": ["a", "gone"]}],
        "oneOf": [{"properties": {"b": {"const": 1}}, "required": ["b"]}],
    }
    inlined = {"type": "object", "properties": {"next": {}, "tags": {"type": "array", "items": {}}}}
    wanted = {"type": "object", "properties": {"a": inlined, "b": {"enum": [1]}}, "required": ["a"]}
    assert simplify_schema(schema) == wanted


_KEYWORDS = st.sampled_from(
    ["type", "properties", "items", "anyOf", "allOf", "$ref", "required", "enum", "minItems", "format", "a"]
)
_VALUES = st.recursive(
    st.sampled_from([None, True, -1, "a", "array", "#", "#/a", "#/anyOf/0"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYWORDS, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(_KEYWORDS, _VALUES, max_size=4))
def test_any_schema_becomes_a_valid_one(schema):
    from jsonschema import Draft202012Validator

    Draft202012Validator.check_schema(simplify_schema(schema))
