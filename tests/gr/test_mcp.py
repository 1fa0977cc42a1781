"""`gr mcp`, through the SDK's own client."""

import anyio
import mcp

from tests.support.world import GR


def converse(world, env, conversation):
    async def run():
        server = mcp.StdioServerParameters(command=GR, args=["mcp"], env=env, cwd=world.repo)
        async with mcp.Client(server) as client:

            async def call(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                return result.content[0].text if result.is_error else result.structured_content

            await conversation(client, call)

    anyio.run(run)


def test_every_tool(world):
    async def conversation(client, call):
        assert len((await client.list_tools()).tools) == 10
        created = await call("create_session", name="one")
        assert [session["id"] for session in (await call("list_sessions"))["sessions"]] == [created["id"]]
        await call("type", session="one", text="echo $((6 * 7))")
        await call("wait", sessions=["one"], text="^42$")
        assert "42" in (await call("logs", session="one"))["lines"]
        await call("publish_message", topic="news", body="first")
        assert [m["body"] for m in (await call("read_messages", topic="news"))["messages"]] == ["first"]
        async with anyio.create_task_group() as group:
            group.start_soon(lambda: call("publish_message", topic="news", body="second"))
            assert [m["body"] for m in (await call("subscribe", topic="news"))["messages"]] == ["second"]
        await call("stop", session="one")
        assert (await call("session_status", session="one"))["status"] == "stopped"
        assert "no session is named" in await call("logs", session="nobody")

    converse(world, world.env, conversation)


def test_it_has_the_authority_of_its_session(world):
    me, other = world.probe("me"), world.probe("other")
    other.ask()

    async def conversation(client, call):
        assert (await call("create_session", name="child"))["parent_id"] == me.session["id"]
        assert "only its own inbox" in await call("read_messages", topic="inbox:other")
        assert "has a dialog open" in await call("type", session="other", text="y")
        await call("publish_message", session="human", body="hello")

    converse(world, me.env, conversation)
    assert world.lines("msg", "inbox")[0]["sender_name"] == "me"
