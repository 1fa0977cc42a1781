"""Classifies the errors of a model request by what to do about them: retry, compact, or give up."""

import re

from pydantic_ai import exceptions as theirs

from gr.agent.models.choice import ModelChoice
from gr.agent.models.exchange import ContextOverflowError, TransientError
from protocol.errors import GraithError

_RETRIED_STATUSES = 408, 409, 425, 429
# pydantic-ai knows the vendors' own wordings for an overflow. These are those of gateways and local servers.
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|prompt is too long|too many tokens|input is too long|input token count",
    re.I,
)


def classify_error(error: Exception, choice: ModelChoice) -> GraithError:
    """Translate an SDK's exception into a `GraithError`, with the API key removed from its message."""
    status = getattr(error, "status_code", 0)
    cause = (
        f"{choice.provider_name}{f' answered {status}' if status else ''}: {_provider_message(error)[:600]}"
    )
    if choice.key:
        cause = cause.replace(choice.key, "(the key)") if len(choice.key) > 8 else cause
    if isinstance(error, theirs.ModelContextWindowExceededError) or status == 413:
        return ContextOverflowError(cause)
    if isinstance(error, theirs.ModelQuotaExceededError):
        return GraithError("quota", cause, "check the account's billing, or use another model")
    if isinstance(error, theirs.ModelAuthenticationError) or status in (401, 403):
        return GraithError("auth", cause, "check the key; /provider sets another")
    if isinstance(error, theirs.ModelNotFoundError) or status == 404:
        return GraithError(
            "no_model", cause, f"check the name {choice.name}, and the address; /model lists names"
        )
    if status != 429 and _TOO_LONG.search(cause):
        return ContextOverflowError(cause)
    if isinstance(error, theirs.ModelConnectionError):
        return TransientError(f"the connection to {choice.provider.base_url or choice.provider_name} failed")
    refused = isinstance(error, theirs.ModelRequestRejectedError) or 400 <= status < 500
    if isinstance(error, theirs.ModelAPIError) and (status in _RETRIED_STATUSES or not refused):
        return TransientError(cause, error.retry_after)
    return GraithError("model_refused", cause)


def _provider_message(error: Exception) -> str:
    """Extract the provider's own message from the error's nested body."""
    found = getattr(error, "body", None)
    while isinstance(found, dict):
        found = next(
            (found[key] for key in ("error", "Error", "message", "Message") if key in found), str(found)
        )
    return " ".join(str(found or getattr(error, "message", "") or repr(error)).split())
