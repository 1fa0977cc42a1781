"""Turns the MCP SDK's exceptions, which may be wrapped in groups and other errors, into plain messages."""

from collections.abc import Iterator

import httpx2
import pydantic
from mcp.client import oauth
from mcp.shared.exceptions import ConnectionClosedError, RequestTimeoutError, SessionNotFoundError

from gr.agent.extensions.mcp.oauth import FIXED_REDIRECT
from protocol.errors import GraithError, from_os_error

MAX_MESSAGE_CHARS = 2000
CLOSED = "it closed the connection"

_FATAL = ConnectionClosedError, SessionNotFoundError


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yield an error and its causes, outermost first. An exception group yields its members instead."""
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from causes(each)
    else:
        yield error
        yield from causes(error.__cause__) if error.__cause__ else ()


def is_fatal(error: BaseException) -> bool:
    """Whether an error means that the connection can no longer be used."""
    return any(isinstance(each, _FATAL) or _needs_login(each) for each in causes(error))


def translate_error(error: BaseException, server: str, hint: str = "") -> GraithError:
    found = [*causes(error)]
    if any(map(_needs_login, found)):
        return GraithError("login", "it needs a login", f"/mcp login {server}")
    cause = next(filter(None, map(_describe, found)), "")
    if not cause:
        cause = CLOSED if is_fatal(error) else str(found[0]) or type(found[0]).__name__
    return GraithError("mcp", cause[:MAX_MESSAGE_CHARS], hint)


def _needs_login(error: BaseException) -> bool:
    is_from_daemon = isinstance(error, GraithError) and error.code == "login"
    return is_from_daemon or isinstance(error, oauth.AuthorizationRequiredError)


def _describe(error: BaseException) -> str:
    match error:
        case GraithError():
            return str(error)
        case oauth.PreRegistrationRequiredError():
            redirect = FIXED_REDIRECT.format(issuer_hash=oauth.issuer_hash(error.issuer))
            return f"register a client at {error.issuer} that redirects to {redirect}, and set its client_id"
        case TimeoutError() | RequestTimeoutError() | httpx2.TimeoutException():
            return "it did not answer in time"
        case SessionNotFoundError():
            return "it has forgotten this connection"
        case httpx2.HTTPStatusError():  # The error's own text has the URL, which may hold a key.
            return "it refused the request"
        case httpx2.ConnectError():
            return f"it cannot be reached ({error})"
        case pydantic.ValidationError():
            first = error.errors()[0]
            return f"its answer is invalid ({'.'.join(map(str, first['loc']))}: {first['msg']})"
        case OSError(filename=str()):
            return str(from_os_error(error))
    return ""
