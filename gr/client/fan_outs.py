"""Turns the name of a fan-out into its sessions.

A fan-out is the set of sessions that `gr new NAME --agent a,b` starts. Each has NAME as its `group`. Every
function here takes the sessions of one host, and names that are meant for that host.
"""

from collections.abc import Iterable

from gr.client.connector import without_host
from protocol.client import Client
from protocol.messages.sessions import ListSessions, Session


def list_sessions(client: Client) -> list[Session]:
    """Return the host's sessions, oldest first, without waiting for their git status."""
    return client.request(ListSessions(fresh=False)).sessions


def find_session(sessions: list[Session], name: str) -> Session | None:
    """Return the session that has `name` as its name or id, or None. `HOST:` prefixes are ignored."""
    wanted = without_host(name)
    return next((x for x in sessions if wanted in (without_host(x.id), without_host(x.name))), None)


def fan_out_members(sessions: list[Session], name: str) -> list[Session]:
    """Return the sessions of the fan-out `name`. There are none if a session itself has that name."""
    if find_session(sessions, name):
        return []
    return [each for each in sessions if each.group == without_host(name)]


def expand_fan_outs(sessions: list[Session], names: Iterable[str]) -> list[str]:
    """Replace each fan-out in `names` with the ids of its sessions, and drop the repeats.

    Other names are kept as they are, so that the daemon can say what is wrong with an unknown one.
    """
    expanded: dict[str, str] = {}
    for name in names:
        for each in [member.id for member in fan_out_members(sessions, name)] or [name]:
            session = find_session(sessions, each)
            expanded.setdefault(session.id if session else each, each)
    return [*expanded.values()]
