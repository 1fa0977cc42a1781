"""Logs in to an MCP server with OAuth. The SDK runs the flow and refreshes tokens, which are stored here."""

import math
import os
import subprocess
import sys
import time
from collections.abc import Callable, Sequence

import msgspec
from mcp.client import oauth

from gr.agent.data_dir import SharedJsonFile, VersionedContent
from gr.agent.threads import in_thread

# A client that the person registers redirects here. The port is fixed, since many servers compare it too.
FIXED_REDIRECT = "http://127.0.0.1:29170/{issuer_hash}/callback"


class _StoredToken(msgspec.Struct):
    text: str
    expires: float | None

    @property
    def is_live(self) -> bool:
        return time.time() < (self.expires or math.inf)


class _TokenFile(VersionedContent):
    values: dict[str, _StoredToken] = {}

    def get(self, key: oauth.StoreKey) -> str | None:
        value = self.values.get(str(key))
        return value.text if value and value.is_live else None


# The `.key` ending makes this a secret file, which no file tool opens.
_TOKENS = SharedJsonFile("mcp-tokens.key", _TokenFile)


class _TokenStore:
    """Stores tokens for the SDK. Its compare-and-set keeps two agents from spending one refresh token."""

    async def get(self, key: oauth.StoreKey) -> str | None:
        return _TOKENS.read().get(key)

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        def change() -> bool:
            with _TOKENS.changing() as saved:
                if saved.get(key) != expected:
                    return False
                saved.values = {name: x for name, x in saved.values.items() if x.is_live and name != str(key)}
                if value is not None:
                    saved.values[str(key)] = _StoredToken(value, None if ttl is None else time.time() + ttl)
                return True

        return await in_thread(change)


class _PreregisteredClient(oauth.OAuthSteps):
    """Gives the SDK's OAuth flow the `client_id` from an MCP server's settings.

    The flow then registers no client. The SDK's own setting for a client id needs the issuer's URL, which is
    known only once the flow has begun.
    """

    def __init__(self, client_id: str) -> None:
        self._client_id = client_id

    async def get_client(
        self, ctx: oauth.StepContext, discovery: oauth.Discovery, scopes: Sequence[str], /
    ) -> oauth.RegisteredClient:
        return oauth.RegisteredClient(issuer=discovery.authorization_server.issuer, client_id=self._client_id)


def auth_for(url: str, client_id: str) -> oauth.UserAuth:
    """Return the SDK object that adds the stored OAuth token to requests for an MCP server's URL.

    It is given no way to open a browser, so a refused request never starts a login. Only `log_in` does.
    """
    steps, redirect = (_PreregisteredClient(client_id), FIXED_REDIRECT) if client_id else (None, None)
    app = oauth.OAuthApp("graith", store=_TokenStore(), steps=steps, redirect_uri=redirect)
    return app.auth(url, user_id="local")


async def log_in(
    auth: oauth.UserAuth, challenge: oauth.Challenge | None, show: Callable[[str], None]
) -> None:
    async def open_url(url: str) -> None:
        show(url)
        await in_thread(lambda: _open_browser(url))

    await oauth.authorize_in_browser(auth, challenge, open_url=open_url)


def _open_browser(url: str) -> None:
    """Open a URL in the person's browser, through a child process that has no terminal.

    Otherwise a browser would print to the agent's terminal, and one such as lynx would take it over.
    """
    subprocess.run(
        [sys.executable, "-I", "-m", "webbrowser", "-t", url],
        env={name: value for name, value in os.environ.items() if name != "TERM"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
