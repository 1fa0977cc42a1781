"""`gr agent acp`, driven by the official SDK's client."""

import asyncio
import base64
import contextlib
import socket
import threading

import acp
import psutil
import pytest
from acp import schema

from gr.agent.frontends.acp.tool_calls import diffs
from gr.agent.workspace import AgentWorkspace
from tests.gr.agent.conftest import bash, call, edit, read, write
from tests.support import warm
from tests.support.models import AtLimit, Cut, Fail, Say, Think
from tests.support.waiting import until

PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(20)).decode()


class Editor:
    def __init__(self):
        self.received, self.asked, self.answers = [], [], []

    async def session_update(self, session_id, update, **_):
        pass

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((tool_call, options))
        if not (wanted := self.answers.pop(0)):
            return schema.RequestPermissionResponse(outcome=schema.DeniedOutcome())
        chosen = next(each.option_id for each in options if wanted in each.name)
        return schema.RequestPermissionResponse(outcome=schema.AllowedOutcome(option_id=chosen))

    async def create_elicitation(self, message, mode, **_):
        self.asked.append((message, mode))
        return schema.AcceptElicitationResponse(content=self.answers.pop(0))

    def observe(self, event):
        if event.direction == "incoming":
            self.received.append(event.message)

    def updates(self, kind, session=None):
        sent = [each["params"] for each in self.received if each.get("method") == "session/update"]
        updates = [each["update"] for each in sent if session in (None, each["sessionId"])]
        return [each for each in updates if each["sessionUpdate"] == kind]

    def said(self, kind="agent_message_chunk", session=None):
        return "".join(each["content"].get("text", "") for each in self.updates(kind, session))

    async def open(self, folder, **options):
        return (await self.agent.new_session(cwd=str(folder), **{"mcp_servers": []} | options)).session_id

    async def ask(self, session, *blocks):
        blocks = [schema.TextContentBlock(text=x) if isinstance(x, str) else x for x in blocks]
        return (await self.agent.prompt(session_id=session, prompt=blocks)).stop_reason


@contextlib.asynccontextmanager
async def editor_of(agent, **abilities):
    """Start the agent and connect an editor to it, over sockets as Node's child processes have."""
    (ours_in, stdin), (ours_out, stdout), editor = socket.socketpair(), socket.socketpair(), Editor()
    world, imported = agent.world, agent.imported
    with stdin, stdout, open(world.root / "stderr", "w") as stderr:
        stdio = [each.fileno() for each in (stdin, stdout, stderr)]
        process = warm.Fork(["agent", "acp"], world.home, world.env, stdio, imported)
    _, writer = await asyncio.open_connection(sock=ours_in)
    reader, unused = await asyncio.open_connection(sock=ours_out)
    options = {"observers": [editor.observe], "use_unstable_protocol": bool(abilities)}
    editor.agent = acp.connect_to_agent(editor, writer, reader, **options)
    try:
        able = schema.ClientCapabilities(**abilities)
        editor.hello = await editor.agent.initialize(protocol_version=1, client_capabilities=able)
        yield editor
        writer.close()
        assert await asyncio.to_thread(process.wait, 60) == 0
        assert (world.root / "stderr").read_text() == ""
    finally:
        process.terminate()
        await editor.agent.close()
        writer.close(), unused.close()


def test_a_turn_is_shown_and_can_be_loaded_again(agent, models):
    file = agent.write("a.txt", "one\ntwo\n")
    todos = [{"content": "Edit it", "status": "in_progress"}]
    models.play(
        [Think("Hmm", ""), Say("Looking."), read("a.txt"), call("TodoWrite", todos=todos)],
        *(edit("a.txt", "two", "2"), edit("a.txt", "one", "1"), bash("touch b"), bash("touch c")),
        *(bash("rm a.txt"), Say("Done.")),
    )

    async def work():
        async with editor_of(agent) as editor:
            assert editor.hello.agent_capabilities.load_session
            editor.answers = ["this session", "once", "this project", "Deny"]
            id = await editor.open(agent.repo)
            assert await editor.ask(id, "Change it") == "end_turn"
        assert (editor.said(), editor.said("agent_thought_chunk")) == ("Looking.Done.", "Hmm")
        calls, ends = editor.updates("tool_call"), editor.updates("tool_call_update")
        assert [each["kind"] for each in calls] == ["read", "think", "edit", "edit", *["execute"] * 3]
        assert (calls[2]["title"], calls[2]["locations"]) == ("Edit a.txt", [{"path": str(file)}])
        assert [each["status"] for each in ends] == [*["completed"] * 6, "failed"]
        diff = {"type": "diff", "path": str(file), "oldText": "one\ntwo\n", "newText": "one\n2\n"}
        assert ends[2]["content"] == [diff] and editor.asked[0][0].content[0].new_text == "one\n2\n"
        assert editor.asked[0][0].tool_call_id == calls[2]["toolCallId"]
        assert editor.asked[1][0].content[0].content.text == "```\ntouch b\n```"
        assert editor.updates("plan")[0]["entries"] == [todos[0] | {"priority": "medium"}]
        assert editor.updates("usage_update")[0]["used"] > 0
        assert file.read_text() == "1\n2\n" and "touch" in (agent.home / "permissions.json").read_text()

        async with editor_of(agent) as later:
            [listed] = (await later.agent.list_sessions()).sessions
            assert (listed.session_id, listed.title, listed.cwd) == (id, "Change it", str(agent.repo))
            assert not (await later.agent.list_sessions(cwd=str(agent.world.home))).sessions
            await later.agent.load_session(cwd=str(agent.repo), session_id=id, mcp_servers=[])
            assert (later.said("user_message_chunk"), later.said()) == ("Change it", "Looking.Done.")
            assert [x["title"] for x in later.updates("tool_call")] == [x["title"] for x in calls]
            assert [x["status"] for x in later.updates("tool_call_update")] == [x["status"] for x in ends]
            assert later.updates("plan") == editor.updates("plan")
            await later.agent.resume_session(cwd=str(agent.repo), session_id=id)
            await later.ask(id, "More")
            assert later.said() == "Looking.Done.ok"
        assert models.turns[-1].texts("prompt") == ["Change it", "More"]

    asyncio.run(work())


def test_prompts_commands_and_errors(agent, models):
    linked, secret = agent.write("my notes.txt", "linked text"), agent.write(".env", "KEY=hidden")
    agent.write(".claude/commands/greet.md", "---\ndescription: Greets\n---\nSay hello to $1")
    agent.write(".agents/skills/tidy/SKILL.md", "Tidy up")

    def embedded(uri, text):
        return schema.EmbeddedResourceContentBlock(resource=schema.TextResourceContents(uri=uri, text=text))

    async def work():
        async with editor_of(agent) as editor:
            id = await editor.open(agent.repo)
            links = [schema.ResourceContentBlock(name=x.name, uri=x.as_uri()) for x in (linked, secret)]
            links[0].uri += "#L1:2"
            buffers = embedded("untitled:1", "unsaved text"), embedded(secret.as_uri(), "KEY=hidden")
            image = schema.ImageContentBlock(data=PNG, mime_type="image/png")
            await editor.ask(id, "/greet Ann")
            assert models.asked("Say hello to Ann")
            await editor.ask(id, "See", *links, *buffers, image)
            body = models.turns[-1].body
            assert all(each in body for each in ("linked text", "(L1:2)", "unsaved text", PNG))
            assert "hidden" not in body
            assert editor.said().count(".env is not attached") == 2
            assert "result" in editor.received[1]  # The session's id comes before its updates.
            [offered] = editor.updates("available_commands_update")
            assert {"compact", "greet", "tidy"} <= {each["name"] for each in offered["availableCommands"]}
            assert await editor.ask(id, "/compact") == "end_turn" and "compacted" in editor.said()

            models.play(AtLimit("Cut"), Fail(401, "The key is wrong"))
            assert await editor.ask(id, "Go") == "max_tokens"
            nameless = schema.McpServerStdio(name="tools", command="", args=[], env=[])
            for cause, request in {
                "The key is wrong": editor.ask(id, "Go"),
                "is empty": editor.ask(id, " "),
                "not available in an editor": editor.ask(id, "/sandbox on"),
                "256 KiB": editor.ask(id, "x" * 300_000),
                "not a PNG": editor.ask(id, schema.ImageContentBlock(data="?", mime_type="image/png")),
                "is not open": editor.ask("other", "Go"),
                "full path": editor.open("app"),
                "neither a command": editor.open(agent.repo, mcp_servers=[nameless]),
                "no conversation": editor.agent.load_session(cwd="/", session_id="gone", mcp_servers=[]),
                "no mode": editor.agent.set_session_mode(session_id=id, mode_id="wild"),
                "no API key": editor.agent.set_config_option("model", id, "anthropic"),
            }.items():
                with pytest.raises(acp.RequestError, match=cause):
                    await request
        agent.configure(model="")
        async with editor_of(agent) as editor:
            with pytest.raises(acp.RequestError, match="no model is set up"):
                await editor.open(agent.repo)

    asyncio.run(work())


def test_sessions_are_apart_and_end_their_commands(world, agent, models):
    other, stall = world.make_repo("other"), threading.Event()
    agent.configure('allowed_tools = ["Bash"]\n[builtin.models."custom/big"]')
    sleep = "echo $$ > {0}.tmp; mv {0}.tmp {0}; exec sleep 600"
    models.on("Stall", Cut("Half", stall))
    models.on("Write", write("w"), bash(sleep.format("job"), run_in_background=True))
    models.on("Sleep", bash(sleep.format("pid")))
    models.on("Edit", write("e"))

    word = schema.EnvVariable(name="WORD", value="given")
    server = schema.McpServerStdio(name="theirs", command="sh", args=["-c", "echo $WORD >> mcp"], env=[word])

    async def process_in(path):
        await asyncio.to_thread(until, path.exists)
        return psutil.Process(int(path.read_text()))

    async def work():
        async with editor_of(agent) as editor:
            first, second = await editor.open(agent.repo), await editor.open(other, mcp_servers=[server])
            await editor.agent.set_session_mode(session_id=second, mode_id="acceptEdits")
            await editor.agent.set_config_option("effort", second, "high")
            menus = (await editor.agent.set_config_option("model", second, "custom/big")).config_options
            assert [each.current_value for each in menus] == ["acceptEdits", "custom/big", "high"]
            assert [each.value for each in menus[1].options] == ["custom/big", "custom/test"]
            stalled = asyncio.create_task(editor.ask(first, "Stall"))
            assert await editor.ask(second, "Write") == "end_turn" and (other / "w").exists()
            await asyncio.to_thread(until, lambda: "Half" in editor.said(session=first))
            await editor.agent.cancel(session_id=first)
            assert await stalled == "cancelled"
            assert [models.asked(each)[0].model for each in ("Stall", "Write")] == ["test", "big"]

            sleeping = asyncio.create_task(editor.ask(first, "Sleep"))
            command = await process_in(agent.repo / "pid")
            await editor.agent.cancel(session_id=first)
            assert await sleeping == "cancelled"
            assert editor.updates("tool_call_update", first)[-1]["status"] == "failed"
            await asyncio.to_thread(until, lambda: not command.is_running())

            editor.answers = [None]
            assert await editor.ask(first, "Edit") == "cancelled" and not (agent.repo / "e").exists()
            job = await process_in(other / "job")
            await asyncio.to_thread(until, (other / "mcp").exists)
        until(lambda: not job.is_running())
        assert "given" in (other / "mcp").read_text() and not (agent.repo / "mcp").exists()

    try:
        asyncio.run(work())
    finally:
        stall.set()


def test_questions_take_the_best_form_that_the_editor_has(agent, models):
    question = call("AskUserQuestion", question="Which?", options=["Red", "Blue"])

    async def work():
        async with editor_of(agent) as editor:
            id, editor.answers = await editor.open(agent.repo), ["Blue", "accept its edits"]
            await editor.agent.set_session_mode(session_id=id, mode_id="plan")
            models.play(
                [question, call("AskUserQuestion", question="Why?"), call("ExitPlanMode", plan="Paint")]
            )
            await editor.ask(id, "Go")
        chosen, unasked, _ = models.turns[-1].texts("result")
        assert chosen == "Blue" and "ask it in your answer" in unasked and "Paint" in editor.said()
        assert [x["currentModeId"] for x in editor.updates("current_mode_update")] == ["plan", "acceptEdits"]
        async with editor_of(agent, elicitation={"form": {}}) as editor:
            editor.answers = [{"choice": "Red", "words": "Dark"}, {"words": "Green"}]
            models.play([question, question])
            await editor.ask(await editor.open(agent.repo), "Go")
        assert models.turns[-1].texts("result") == ["Red. Dark", "Green"]

    asyncio.run(work())


def test_a_removed_line_is_not_taken_for_a_heading(tmp_path):
    unified = (
        "--- q.sql\n+++ q.sql\n@@ -1,2 +1,2 @@\n--- old\n+++ new\n \n--- /dev/null\n+++ n\n@@ -0,0 +1 @@\n+x"
    )
    assert [
        (each.path, each.old_text, each.new_text) for each in diffs(unified, AgentWorkspace(tmp_path))
    ] == [
        (str(tmp_path / "q.sql"), "-- old\n\n", "++ new\n\n"),
        (str(tmp_path / "n"), None, "x\n"),
    ]
