"""Who is calling, and what they may ask for. A request type that is not in the table is refused.

An agent with no sandbox can read the person's token, so for it this only prevents accidents.
"""

import hmac
import secrets
from enum import Enum, auto
from pathlib import Path

from graithd.sessions.launching import hash_token
from graithd.sessions.registry import Registry
from graithd.sessions.state_file import write_atomically
from protocol.errors import GraithError
from protocol.messages import Message, agents, daemon, hooks, messaging, sessions, terminal, watching


class May(Enum):
    ANYONE = auto()
    OWN_TREE = auto()  # The person; or a session, where `session` is itself or a descendant.
    PERSON = auto()
    SESSION = auto()


AUTHORITY: dict[type[Message], May] = {
    daemon.GetDaemonStatus: May.ANYONE,
    daemon.StopDaemon: May.PERSON,
    daemon.RestartDaemon: May.PERSON,
    daemon.ReloadConfig: May.PERSON,
    sessions.Create: May.ANYONE,
    sessions.Fork: May.ANYONE,
    sessions.ListSessions: May.ANYONE,
    sessions.GetSession: May.ANYONE,
    sessions.Watch: May.ANYONE,
    sessions.Stop: May.ANYONE,
    sessions.Restart: May.ANYONE,
    sessions.RestartInterrupted: May.PERSON,
    sessions.Delete: May.ANYONE,
    sessions.Restore: May.ANYONE,
    sessions.Purge: May.PERSON,
    sessions.Rename: May.ANYONE,
    sessions.SetSummary: May.OWN_TREE,
    terminal.Attach: May.ANYONE,
    terminal.Detach: May.ANYONE,
    terminal.TypeText: May.ANYONE,
    terminal.ReadOutput: May.ANYONE,
    messaging.Publish: May.ANYONE,
    messaging.Send: May.ANYONE,
    messaging.ReadPosts: May.ANYONE,
    messaging.Ack: May.ANYONE,
    messaging.ListTopics: May.ANYONE,
    hooks.Hook: May.SESSION,
    agents.ListApprovals: May.ANYONE,
    agents.Decide: May.PERSON,
    agents.Interrupt: May.ANYONE,
    agents.SetBudget: May.PERSON,
    agents.Explain: May.ANYONE,
    agents.WatchEvents: May.ANYONE,
    agents.ListAgents: May.ANYONE,
    watching.WatchScreen: May.ANYONE,
    watching.WatchApprovals: May.ANYONE,
    watching.WatchLoads: May.ANYONE,
    watching.WatchTraffic: May.PERSON,
}

# For a command inside an agent's own sandbox, which graith must not be a way out of.
_THROUGH_PIPES = {
    *(messaging.Publish, messaging.Send, messaging.ReadPosts, messaging.Ack, messaging.ListTopics),
    *(sessions.SetSummary, sessions.ListSessions, sessions.GetSession, sessions.Watch, agents.Explain),
}


class Authority:
    """A caller is a session's id, or None for the person."""

    def __init__(self, registry: Registry, token_file: Path) -> None:
        self._registry = registry
        if not token_file.exists() or not token_file.read_text().strip():
            write_atomically(token_file, secrets.token_urlsafe(24).encode())
        self._persons_hash = hash_token(token_file.read_text().strip())

    def identify(self, token: str) -> str | None:
        offered = hash_token(token)
        if hmac.compare_digest(offered, self._persons_hash):
            return None
        for record in self._registry.records.values():
            if record.launch and hmac.compare_digest(offered, record.launch.token_hash):
                return record.id
        raise GraithError("unauthorized", "the token is not valid", "a session's token ends with its agent")

    def check(self, caller: str | None, request: Message, piped: bool) -> None:
        rule = AUTHORITY.get(type(request))
        if rule is None:
            name = getattr(request, "name", request.type_name)
            hint = "if gr is newer than the daemon, run `gr daemon restart`"
            raise GraithError("unknown_request", f"the daemon takes no request {name[:80]!r}", hint)
        if piped and not (caller and type(request) in _THROUGH_PIPES):
            hint = "ask to run the command outside it"
            raise GraithError(
                "forbidden", "from the agent's sandbox, gr can only list, message and set a status", hint
            )
        if rule is May.SESSION and caller is None:
            raise GraithError("forbidden", "only a session can do this")
        if caller is None or rule in (May.ANYONE, May.SESSION):
            return
        if rule is May.PERSON:
            raise GraithError("forbidden", "only the person can do this", "run it outside any session")
        target = self._registry.find(getattr(request, "session"))  # noqa: B009
        if target.id != caller and target not in self._registry.descendants(caller):
            raise GraithError("forbidden", f"{target.name} is not this session, nor one that it started")
