"""Decides which of a sandbox's changes to its copy of a login are renewed tokens, and merges such copies.

A refresh token works once, so when a sandboxed CLI renews a login, everyone else needs the result. Nothing
else that a sandbox writes may reach the user's file. Only its vendor can tell whose a token is, so the checks
here are a first sieve, and the only one for tokens that no vendor can be asked about.
"""

import base64
import json
import re
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, TypeGuard

from graithd.agents.adapter import CheckedTokens, TokenFormat, object_at

JsonObject = dict[str, Any]

DUE_MARGIN = 15 * 60  # Claude Code and Codex renew a token five minutes before it expires.
_TOKEN = re.compile(r"[!-~]{1,16384}")
_IDENTITY_CLAIMS = {"iss", "sub", "chatgpt_account_id"}
_ABSENT = object()


def parse_object(content: bytes | None) -> JsonObject | None:
    """Return the JSON object that a file holds, or None if it holds anything else."""
    try:
        parsed = json.loads(content or b"")
    except (ValueError, RecursionError):
        return None
    return parsed if isinstance(parsed, dict) else None


def token_sets(
    document: JsonObject, form: TokenFormat, keys: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], JsonObject]]:
    """Yield each object that has a refresh token, with the keys that lead to it."""
    if form.refresh in document:
        yield keys, document
        return
    for key, value in document.items():
        if isinstance(value, dict):
            yield from token_sets(value, form, (*keys, key))


def is_spent(tokens: JsonObject, form: TokenFormat) -> bool:
    """Whether the CLI has blanked these tokens, as Claude Code does when its refresh token is refused."""
    return tokens.get(form.refresh) == ""


def same_tokens(one: JsonObject, other: JsonObject, form: TokenFormat) -> bool:
    return all(one.get(field) == other.get(field) for field in (form.access, form.refresh))


def has_tokens(tokens: JsonObject, form: TokenFormat) -> bool:
    return all(_is_token(tokens.get(field)) for field in (form.access, form.refresh))


def may_be_renewal(old: JsonObject, new: JsonObject, form: TokenFormat) -> bool:
    """Whether `new` has other tokens than `old`, which name no other account. They can still be forged."""
    if same_tokens(old, new, form) or not has_tokens(new, form):
        return False
    identities = {field: _identity(old.get(field)) for field in (form.access, *form.others)}
    return all(
        not identity or identity == _identity(new.get(field)) for field, identity in identities.items()
    )


def is_timely(users: JsonObject, new: JsonObject, form: TokenFormat) -> bool:
    """Whether the user's tokens are refused or about to expire, and the tokens `new` last longer."""
    if not _is_time(expires := users.get(form.expires)):
        return True
    is_due = is_spent(users, form) or expires < (time.time() + DUE_MARGIN) * form.per_second
    return is_due and _is_time(later := new.get(form.expires)) and later > expires


def account_of(
    tokens: JsonObject, form: TokenFormat, check: CheckedTokens, record: JsonObject | None
) -> JsonObject:
    """Return what identifies a login's account, or nothing if that is unknown.

    `record` is the content of the CLI's `AccountRecord`, if it keeps one.
    """
    if not check.account:
        return _identity(tokens.get(form.access))
    account = {field: object_at(record, check.account.key).get(field) for field in check.account.fields}
    return account if all(account.values()) else {}


def now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def take_renewal(document: JsonObject, keys: tuple[str, ...], new: JsonObject, form: TokenFormat) -> None:
    """Put renewed tokens in a login. Its other fields, such as the account's id, stay as they are."""
    tokens = object_at(document, *keys)
    for field in filter(None, (form.access, form.refresh, form.expires, *form.others)):
        is_valid = _is_token if isinstance(tokens.get(field), str) else _is_time
        if field in tokens and is_valid(new.get(field)):
            tokens[field] = new[field]
    if form.renewed_at in document:
        document[form.renewed_at] = now()


def merge(given: Any, users: Any, own: Any, form: TokenFormat | None = None) -> Any:
    """Return a sandbox's copy `own`, with the changes that the user has made since it was `given`.

    Where both have changed a value, the user's wins. A set of tokens counts as one value.
    """
    if users == given:
        return own
    if not (isinstance(users, dict) and isinstance(own, dict)):
        return users
    given = given if isinstance(given, dict) else {}
    if form and form.refresh in users:
        return own if same_tokens(given, users, form) and not same_tokens(own, users, form) else users
    merged = {
        key: merge(given.get(key, _ABSENT), users.get(key, _ABSENT), own.get(key, _ABSENT), form)
        for key in own | users
    }
    return {key: value for key, value in merged.items() if value is not _ABSENT}


def _is_token(value: object) -> bool:
    return isinstance(value, str) and bool(_TOKEN.fullmatch(value))


def _is_time(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**53


def _identity(token: object) -> JsonObject:
    """Return the claims of a JWT that say whose it is. Any other token has none."""
    try:
        claims = parse_object(base64.urlsafe_b64decode(str(token).split(".")[1] + "==")) or {}
    except (IndexError, ValueError):
        return {}
    groups = {"": claims} | {name: group for name, group in claims.items() if isinstance(group, dict)}
    return {
        f"{name}/{claim}": group[claim]
        for name, group in groups.items()
        for claim in _IDENTITY_CLAIMS & group.keys()
    }
