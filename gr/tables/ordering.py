"""Decides which sessions each view of the picker includes, and in what order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import Enum
from itertools import groupby
from typing import NamedTuple

from protocol.messages.sessions import Session


class PickerView(Enum):
    """One of the picker's tabs. Its value is the tab's label."""

    ALL = "All"
    ATTENTION = "Needs Attention"
    ACTIVE = "Active"

    def includes(self, session: Session) -> bool:
        if self is PickerView.ATTENTION:
            return session.needs_attention
        return self is PickerView.ALL or session.status == "running"


class ArrangedSession(NamedTuple):
    """A session, with its place in the picker's tree of repositories, parents and children."""

    session: Session
    depth: int = 0  # This counts its ancestors that are shown above it.
    starts_group: bool = False


def arrange(view: PickerView, sessions: list[Session]) -> list[ArrangedSession]:
    """Order sessions for one of the picker's tabs.

    "Needs Attention" begins with the longest wait, and "Active" with the newest session. "All" groups
    sessions by repository, oldest first, with children below their parent.
    """
    if view is PickerView.ATTENTION:
        return [ArrangedSession(session) for session in sorted(sessions, key=_state_since)]
    by_age = sorted(sessions, key=lambda session: session.created_at)
    if view is PickerView.ACTIVE:
        return [ArrangedSession(session) for session in reversed(by_age)]
    ids = {session.id for session in sessions}
    children: defaultdict[str | None, list[Session]] = defaultdict(list)
    for session in by_age:
        children[session.parent_id if session.parent_id in ids else None].append(session)

    def with_descendants(
        session: Session, depth: int = 0, starts_group: bool = False
    ) -> Iterator[ArrangedSession]:
        yield ArrangedSession(session, depth, starts_group)
        for child in children[session.id]:
            yield from with_descendants(child, depth + 1)

    roots = sorted(children[None], key=lambda s: (not s.repo_path, s.repo_name, s.host or "", s.repo_path))
    groups = (
        enumerate(group) for _, group in groupby(roots, lambda session: (session.host, session.repo_path))
    )
    return [
        entry
        for group in groups
        for n, root in group
        for entry in with_descendants(root, starts_group=n == 0)
    ]


def longest_waiting(sessions: Iterable[Session], excluding: str | None) -> Session | None:
    """Return the session that has needed attention for longest, other than the one with the id `excluding`.

    Sessions that wait on an approval or a question, or have a result that the user has not seen, come first.
    """
    waiting = (session for session in sessions if session.needs_attention and session.id != excluding)
    return min(
        waiting,
        key=lambda s: (not (s.unseen or s.state in ("approval", "question")), _state_since(s)),
        default=None,
    )


def _state_since(session: Session) -> datetime:
    return session.state_since or session.created_at
