"""Authorizes a sandboxed agent's requests to an MCP server, with access tokens from the daemon."""

import asyncio
from collections.abc import AsyncGenerator

import httpx2

from gr.agent.daemon_client import request_until_answered
from protocol.messages.builtin import GetMcpToken

MAX_ATTEMPTS = 3  # The first may have no token, and the second one that the server has revoked.


class SandboxAuth(httpx2.Auth):
    """Asks for a token only once the server has refused a request, since most servers need none."""

    def __init__(self, url: str, client_id: str) -> None:
        self._url = url
        self._client_id = client_id
        self._token = ""
        self._lock = asyncio.Lock()

    def forget_token(self) -> None:
        self._token = ""

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        await request.aread()
        for attempt in range(1, MAX_ATTEMPTS + 1):
            if sent := self._token:
                request.headers["Authorization"] = f"Bearer {sent}"
            response = yield request
            if response.status_code != httpx2.codes.UNAUTHORIZED or attempt == MAX_ATTEMPTS:
                return
            async with self._lock:
                if self._token == sent:
                    wanted = GetMcpToken(self._url, self._client_id, rejected=sent)
                    self._token = (await request_until_answered(wanted)).value
