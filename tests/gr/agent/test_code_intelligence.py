"""Language servers, with the real `ty server`."""

import asyncio
import gc
import json
import os
import re
import signal

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gr.agent.extensions.lsp.documents import DocumentSync
from gr.agent.extensions.lsp.messages import Position, Range, TextEdit
from gr.agent.extensions.lsp.rename import LspRename
from gr.agent.extensions.lsp.rpc import LspClient
from gr.agent.extensions.lsp.source_text import SourceText
from gr.agent.extensions.lsp.specs import LspServerSpec
from gr.agent.workspace import real_path
from tests.gr.agent.conftest import bash, call, edit, write
from tests.gr.agent.test_prompt import finishes
from tests.support.waiting import alive, until

TY = "[builtin.language_servers.ty]"
SHAPES = 'def area(side: int) -> int:\n    """Of a square."""\n    return side * side\n'
# This file has a BOM, CRLF line ends, and characters of two UTF-16 units before the name.
MAIN = '\ufefffrom shapes import area\r\n\r\nprint("😀😀", area(2))\r\nold: int = "x"\r\n'


@pytest.fixture
def agent(agent):
    agent.write("shapes.py", SHAPES)
    agent.write("main.py", MAIN)
    return agent


def lsp(operation, path="main.py", line=3, symbol="area"):
    return call("Lsp", operation=operation, file_path=path, line=line, symbol=symbol)


def rename(new_name, symbol="area", path="shapes.py", line=1):
    return call("LspRename", file_path=path, line=line, symbol=symbol, new_name=new_name)


def servers(agent):
    here = (each for each in psutil.process_iter(["cwd", "name"]) if each.info["cwd"] == str(agent.repo))
    return [each.pid for each in here if each.info["name"] in ("ty", "sh", "sleep") and alive(each.pid)]


def test_it_finds_its_way_about_code_as_it_is_on_disk(agent, models):
    agent.configure(TY)
    agent.write("private/keys.py", 'from shapes import area\nTOKEN = "hunter2"\narea(1)\n')
    agent.write("user.py", "from private.keys import TOKEN\nimport json\njson.dumps(1)\n")
    checks = [
        (lsp("definition"), "shapes.py:1: def area(side: int) -> int:"),
        (
            lsp("references"),
            'main.py:1: from shapes import area\nmain.py:3: print("😀😀", area(2))\n'
            "shapes.py:1: def area(side: int) -> int:",
        ),
        (lsp("hover"), re.compile(r"side: int.*Of a square", re.S)),
        (lsp("symbols", "shapes.py"), "1\tfunction area"),
        (lsp("workspace_symbols"), "shapes.py:1: function area"),
        (lsp("diagnostics"), re.compile(r"\Amain.py:4: error: .*invalid-assignment]\Z")),
        (lsp("diagnostics", "shapes.py"), "No problems."),
        (lsp("hover", line=2), "area is not on line 2: the nearest lines that have it are 1, 3"),
        (lsp("hover", "README"), re.compile("no language server is for README")),
        (lsp("hover", "gone.py"), re.compile("No such file")),
        (lsp("symbols", "private/keys.py"), "The rule Read(private/**) denies this."),
        (lsp("workspace_symbols", symbol="TOKEN"), "Nothing was found."),
        (lsp("hover", "user.py", 1, "TOKEN"), "Nothing was found."),
        (rename("size"), "nothing was changed, since a file that may not be read uses it"),
        (rename("loads", "dumps", "user.py", 3), re.compile("dumps is defined outside the project")),
        (bash("sed -i.old '1s/^/#\\\n/' shapes.py; echo 'def arena(): ...' > new.py"), re.compile("")),
        (lsp("definition"), "shapes.py:2: def area(side: int) -> int:"),
        (lsp("workspace_symbols", symbol="arena"), "new.py:1: function arena"),
        (edit("main.py", "\n\nprint", "\n\n\nprint"), "Changed main.py"),
        (edit("main.py", "area(2)", "area()"), re.compile(r"reports:\nmain.py:4: error: [^\n]*side[^\n]*\Z")),
        (write("more.py", "missing\n"), re.compile(r"reports:\nmore.py:1: error: .*missing")),
    ]

    flags = "--allowed-tools", "*", "--disallowed-tools", "Read(private/**)"
    results = agent.results([step for step, _ in checks], flags=flags)

    for result, (_, expected) in zip(results, checks, strict=True):
        result = json.loads(result)["error"] if result.startswith('{"error"') else result
        assert result == expected if isinstance(expected, str) else expected.search(result), result
    first = {each["function"]["name"]: each["function"] for each in models.turns[0].json["tools"]}
    assert "Lsp" not in first and "Lsp, LspRename" in first["ToolSearch"]["description"]
    assert servers(agent) == []


def test_a_rename_is_held_to_the_rules_for_edits(agent):
    agent.configure(TY)
    agent.write("vendor/lib.py", "from shapes import area\n")
    flags = "--allowed-tools", "Edit", "--disallowed-tools", "Write(vendor/**)"

    denied, done = agent.results(rename("size"), rename("edge", "side"), flags=flags)

    assert "The rule Write(vendor/**) denies this" in denied and done == "Changed shapes.py"
    assert (agent.repo / "shapes.py").read_text() == SHAPES.replace("side", "edge")
    assert (agent.repo / "main.py").read_bytes() == MAIN.encode()


def test_servers_that_fail_hang_or_are_not_approved_harm_nothing(agent):
    agent.configure(
        """
        [builtin.language_servers.crashes]
        command = ["sh", "-c", "echo no licence >&2; exit 3"]
        extensions = ["a"]
        [builtin.language_servers.missing]
        command = ["no-such-server"]
        extensions = [".b"]
        """
    )
    plugin = agent.world.config.parent / "plugins/slow"
    plugin.mkdir(parents=True)
    (plugin / "hang.sh").write_text("trap '' TERM; echo noise; sleep 300 & wait")
    hangs = {"command": "sh", "args": ["${CLAUDE_PLUGIN_ROOT}/hang.sh"], "startupTimeout": 200}
    (plugin / ".lsp.json").write_text(json.dumps({"hangs": hangs | {"extensionToLanguage": {".c": "c"}}}))
    names = [agent.write(f"x.{letter}", "").name for letter in "abc"]

    steps = [lsp("symbols", name) for name in [*names, "main.py"]]
    crashed, missing, hung, unasked = agent.results(steps, flags=())

    assert "crashes did not start: it ended with code 3 (no licence)" in crashed
    assert "no-such-server: No such file" in missing and "gave no answer" in hung
    assert "[builtin.language_servers.ty]" in unasked
    assert servers(agent) == []


def test_a_write_to_a_server_that_has_just_gone_prints_no_traceback(tmp_path):
    script, reported = "read line; exec <&-; touch closed", []

    async def talk():
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: reported.append(context))
        client = LspClient("brief", {})
        await client.open(LspServerSpec(["sh", "-c", script], {}), tmp_path)
        client.notify("first", {})
        until((tmp_path / "closed").exists)  # Blocking here keeps the event loop from seeing the pipe close.
        client.notify("second", {})
        await client.close()

    asyncio.run(talk())
    gc.collect()
    assert reported == []


def test_with_no_server_there_is_no_such_tool(agent, models):
    agent.world.env["PATH"] = str(agent.repo)
    agent.write("git", "#!/bin/sh\nexit 1\n").chmod(0o755)
    agent.ask()
    assert "Lsp" not in models.turns[0].body


def test_a_person_approves_a_found_server_and_a_rename_and_restarts_it(agent, models):
    agent.write("unseen.py", "__import__('shapes').__dict__['area']\n")
    terminal = agent.terminal(rows=50, cols=120)
    terminal.type("/lsp\r")
    terminal.shows("not started; asks first")
    models.play(rename("size", path="main.py", line=3))
    terminal.type("Go\r")
    terminal.shows("Allow StartLanguageServer?", "ty server")
    assert servers(agent) == []
    terminal.type("y")
    terminal.shows("Allow Edit?", "+def size(side", "+from shapes import size")
    finishes(terminal, "y")
    assert (agent.repo / "main.py").read_bytes() == MAIN.replace("area", "size").encode()
    assert models.turns[-1].texts("result")[0].endswith("have the old name: unseen.py")

    [first] = servers(agent)
    os.kill(first, signal.SIGSTOP)
    terminal.type("/lsp restart ty\r")
    terminal.shows("ty is running.")
    assert not alive(first) and len(servers(agent)) == 1
    terminal.type("/exit\r")
    assert terminal.wait() == 0 and servers(agent) == []


def test_a_file_is_diagnosed_again_once_another_has_changed(tmp_path, own_environment):
    """This covers servers that publish diagnostics. The other tests use ty, whose diagnostics are pulled."""
    main, shapes, told = real_path(tmp_path) / "main.py", real_path(tmp_path) / "shapes.py", []
    main.write_text(MAIN)
    shapes.write_text(SHAPES)
    documents = DocumentSync(main.parent, {".py": "python"}, lambda method, params: told.append(method))

    def answer(version, *messages):
        found = [{"range": {}, "message": each} for each in messages]
        documents.on_published({"uri": main.as_uri(), "version": version, "diagnostics": found})

    async def check():
        await documents.sync([main])
        answer(1)
        documents.refresh(main)
        assert told == ["textDocument/didOpen"]
        shapes.write_text("")
        await documents.sync([main])
        documents.refresh(main)
        answer(1, "late")
        assert not documents[main].has_published.is_set() and told.count("textDocument/didOpen") == 2
        answer(2, "broken")
        assert [each.message for each in await documents[main].wait_for_diagnostics(10)] == ["broken"]

    asyncio.run(check())


def test_a_rename_whose_columns_are_off_is_known_for_garbled():
    renaming = LspRename("main.py", 1, "area", "size")
    assert renaming.garbles('f("😀😀", area(2))', 'f("😀😀"sizaea(2))')
    assert not renaming.garbles("export {area} // 😀", "export {size as area} // 😀")


@given(*[st.text("a é😀\r\n\f\u2028\udcff", max_size=12)] * 2)
def test_a_name_is_found_and_replaced_whatever_is_around_it(before, after):
    source, line = SourceText(f"{before} self.name {after}"), before.count("\n") + 1
    start = source.find("self.name", line)
    name = Range(start, Position(start.line, start.character + 4))

    assert source.edited([TextEdit(name, "new")]) == f"{before} self.new {after}"
    assert source.line_at(start)[0] == line
    last = re.split(r"\r\n|\r|\n", source.valid_text)[start.line]
    assert last.encode("utf-16-le")[2 * start.character :].decode("utf-16-le").startswith("name")
