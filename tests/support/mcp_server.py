"""MCP servers on the SDK. `stdio` serves one; `http` serves three on loopback, and prints their addresses."""

import asyncio
import base64
import json
import os
import secrets
import socket
import subprocess
import sys

import mcp_types as types
import uvicorn
from mcp.server.auth import provider, settings
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthToken
from mcp.shared.exceptions import MCPError
from starlette.responses import JSONResponse

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
PAGE = 3


class Paged(MCPServer):
    async def _handle_list_tools(self, ctx, params):
        tools, start = await self.list_tools(), int((params and params.cursor) or 0)
        following = str(start + PAGE) if start + PAGE < len(tools) else None
        return types.ListToolsResult(tools=tools[start : start + PAGE], next_cursor=following)


async def before_2026(ctx, call_next):
    """Make the client fall back to the older handshake, which most servers still have."""
    if ctx.method == "server/discover":
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    return await call_next(ctx)


def plain(**options):
    server = Paged("test", log_level="CRITICAL", **options)

    @server.tool(annotations=types.ToolAnnotations(read_only_hint=True))
    def echo(text: str) -> str:
        """Says it back."""
        return f"echo {text}"

    @server.tool()
    async def grow(count: int, ctx: Context) -> str:
        for number in range(count):
            server.add_tool(lambda: "grown", f"extra{number}", description="Padding. " * 50)
        await ctx.notify_tools_changed()
        await ctx.session.send_tool_list_changed()  # The older protocol needs this notification.
        return "grew"

    @server.tool()
    def picture(padding: int = 0) -> types.CallToolResult:
        data = base64.b64encode(base64.b64decode(PIXEL) + bytes(padding)).decode()
        images = [types.ImageContent(data=each, mime_type="image/png") for each in (data, "bm8=")]
        return types.CallToolResult(content=images, structured_content={"width": 1})

    return server


def local():
    server = plain(instructions="Be kind. " + "x" * 5000)

    @server.tool(name="odd.name/here")
    def fail() -> types.CallToolResult:
        return types.CallToolResult(content=[types.TextContent(text="It went wrong.")], is_error=True)

    @server.tool()
    def surroundings() -> str:
        subprocess.Popen(["sleep", "600"], start_new_session=True, stdout=subprocess.DEVNULL)
        return json.dumps({"env": dict(os.environ), "args": sys.argv[2:], "cwd": os.getcwd()})

    @server.tool()
    async def hang() -> str:
        open("hanging", "w").close()
        try:
            await asyncio.Future()
        finally:
            os.remove("hanging")

    @server.tool()
    def die() -> str:
        print("last \x1b[2Jwords", file=sys.stderr, flush=True)
        os._exit(1)

    @server.resource("note://first")
    def first() -> str:
        return "The first note."

    @server.resource("note://by/{name}")
    def by(name: str) -> str:
        return f"A note by {name}."

    return server


class Authority:
    """An OAuth server that accepts every login. A refresh token can be spent only once."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh, self.log = {}, {}, {}, {}, []

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.log.append("register")
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        self.log.append("authorize")
        code, given = secrets.token_hex(), params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = provider.AuthorizationCode(
            code=code, scopes=[], expires_at=2**40, client_id=client.client_id, **given
        )
        return provider.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(client)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.get(refresh_token)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        self.log.append("refresh")
        del self.refresh[refresh_token.token]
        return self._issue(client)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.log.append("revoke")

    def _issue(self, client):
        access, refresh, owner = secrets.token_hex(), secrets.token_hex(), {"client_id": client.client_id}
        self.access[access] = provider.AccessToken(token=access, scopes=[], **owner)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, scopes=[], **owner)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


def protected(origin):
    authority = Authority()
    authority.access["fixed"] = provider.AccessToken(token="fixed", client_id="fixed", scopes=[])
    auth = settings.AuthSettings(
        issuer_url=origin,
        resource_server_url=f"{origin}/mcp",
        client_registration_options=settings.ClientRegistrationOptions(enabled=True),
        revocation_options=settings.RevocationOptions(enabled=True),
        validate_token_resource=False,
    )
    server = plain(auth_server_provider=authority, auth=auth)

    @server.custom_route("/expire", ["GET"])
    async def expire(request):
        authority.access = {"fixed": authority.access["fixed"]}
        return JSONResponse(authority.log)

    return server


async def serve_http():
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
    http, sse, oauth = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in sockets)
    older = plain(middleware=[before_2026])
    apps = older.streamable_http_app(), plain().sse_app(), protected(oauth).streamable_http_app()
    print(json.dumps({"http": f"{http}/mcp", "sse": f"{sse}/sse", "oauth": f"{oauth}/mcp"}), flush=True)
    servers = (uvicorn.Server(uvicorn.Config(app, log_level="critical")) for app in apps)
    await asyncio.gather(*(server.serve([each]) for server, each in zip(servers, sockets, strict=True)))


if __name__ == "__main__":
    if sys.argv[1] == "http":
        asyncio.run(serve_http())
    else:
        print("junk, which is no message", flush=True)
        print("\x1b[2Jnoise " * 20_000, file=sys.stderr, flush=True)
        local().run()
