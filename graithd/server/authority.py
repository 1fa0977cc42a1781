"""Identifies the caller of a request, and checks it against the rule that the request's handler declares.

`git grep -h '^@handles' graithd/server` lists every request with its rule. A request with no handler is
refused. An agent with no sandbox can read the person's token, so for it the rules only prevent accidents.
"""

import hmac
import secrets
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from graithd.sessions.launch import hash_token
from graithd.state.records import Record
from graithd.state.registry import Registry
from protocol.errors import GraithError
from protocol.files import write_atomically
from protocol.messages import Message, agents, messaging, sessions, terminal


class Allowed(Enum):
    """Whether one kind of caller may make a request."""

    YES = auto()
    NO = auto()
    # The request's `session` must be the caller or a descendant, in a sandbox no wider than the caller's.
    OWN_TREE = auto()


class AccessRule(NamedTuple):
    """Whether each kind of caller may make a request."""

    session: Allowed
    sandboxed: Allowed
    person: Allowed = Allowed.YES


ANYONE = AccessRule(Allowed.YES, Allowed.YES)
PERSON = AccessRule(Allowed.NO, Allowed.NO)
SESSIONS = AccessRule(Allowed.YES, Allowed.YES, person=Allowed.NO)
SANDBOXED = AccessRule(Allowed.NO, Allowed.YES, person=Allowed.NO)
UNSANDBOXED = AccessRule(Allowed.YES, Allowed.NO)
FAMILY = AccessRule(
    Allowed.YES, Allowed.OWN_TREE
)  # A sandboxed session reaches only itself and its descendants.
# Every session reaches only itself and its descendants.
OWN_FAMILY = AccessRule(Allowed.OWN_TREE, Allowed.OWN_TREE)


def check_remote_agent(request: Message, rule: AccessRule) -> None:
    """Refuse what an agent on another machine may not do, although it has the person's ssh login.

    It must not answer a dialog. It has no inbox here, and its messages must not pass for the person's.
    """
    is_forced = isinstance(request, terminal.TypeText) and (request.force or not request.submit)
    could_answer_dialog = is_forced or isinstance(request, terminal.Attach | agents.Interrupt)
    if rule.session is Allowed.NO or could_answer_dialog:
        raise GraithError("forbidden", "only the person can do this", "run it outside any session")
    if isinstance(request, messaging.Publish | messaging.Send | messaging.ReadPosts | messaging.Ack):
        hint = "with [messages.nats], use `gr msg` with no --host"
        raise GraithError("forbidden", "an agent's messages do not go through ssh", hint)


def check_piped(caller: str | None, is_allowed: bool) -> None:
    """Refuse a request that came through FIFOs, unless a session made it and its handler `is_allowed` there.

    FIFOs carry the requests from an agent CLI's own sandbox, such as Codex's. gr must be no way out of that.
    """
    if not (caller and is_allowed):
        hint = "ask to run the command outside it"
        raise GraithError(
            "forbidden", "from the agent's sandbox, gr can only list, message and set a status", hint
        )


class Authority:
    """Identifies callers by their tokens, and applies access rules.

    A caller is a session's id, or None for the person.
    """

    def __init__(self, registry: Registry, token_file: Path) -> None:
        self._registry = registry
        if not token_file.exists() or not token_file.read_text().strip():
            write_atomically(token_file, secrets.token_urlsafe(24).encode(), sole_writer=True)
        self._person_token_hash = hash_token(token_file.read_text().strip())

    def identify(self, token: str) -> str | None:
        """Return the id of the session that a token belongs to, or None if it is the person's."""
        offered = hash_token(token)
        if hmac.compare_digest(offered, self._person_token_hash):
            return None
        for record in self._registry.records.values():
            if record.launch and hmac.compare_digest(offered, record.launch.token_hash):
                return record.id
        raise GraithError("unauthorized", "the token is not valid", "a session's token ends with its agent")

    def check(self, caller: str | None, request: Message, rule: AccessRule) -> None:
        own = self._registry.records.get(caller) if caller else None
        if caller and not own:
            raise GraithError("unauthorized", "this session has been purged")
        may = rule.person if not own else rule.sandboxed if own.sandbox else rule.session
        if may is Allowed.NO:
            if rule == SANDBOXED:
                raise GraithError("forbidden", "only a sandboxed session can do this")
            if not own:
                raise GraithError("forbidden", "only a session can do this")
            cause = "only the person can do this"
            if rule.session is not Allowed.NO:
                cause = "a sandboxed session cannot do this"
            raise GraithError("forbidden", cause, "run it outside any session")
        if own and may is Allowed.OWN_TREE:
            self._check_is_own(own, getattr(request, "session"))  # noqa: B009
        if (
            own
            and own.sandbox
            and isinstance(request, sessions.Create)
            and request.share_worktree is not None
        ):
            self._check_is_own(own, request.share_worktree)

    def _check_is_own(self, own: Record, name: str) -> None:
        """Refuse unless the session `name` is the caller `own` or one of its descendants.

        If the caller has a sandbox, that session must have one too, which allows no more.
        """
        target = self._registry.find(name)
        if target.id != own.id and target not in self._registry.descendants(own.id):
            raise GraithError("forbidden", f"{target.name} is neither this session nor one that it started")
        if own.sandbox and not (target.sandbox and not target.sandbox.excess_over(own.sandbox)):
            raise GraithError(
                "forbidden", f"{target.name} has more access than this session's sandbox allows"
            )
