"""Turns what a session's monitor sees into events."""

from graithd.state.agent_status.approvals import Ask
from graithd.state.event_log import Journal
from graithd.state.registry import Registry

_PREDICATES = {
    "active": "is working",
    "ready": "is ready",
    "approval": "is waiting for an approval",
    "question": "has a question",
    "error": "hit an error",
    "unknown": "shows no known state",
}
_OUTCOMES = {"allowed": "was allowed", "denied": "was denied", "elsewhere": "no longer waits for"}
_LONGEST_DETAIL = 500


class Reporter:
    def __init__(self, registry: Registry, journal: Journal, session_id: str) -> None:
        self._registry = registry
        self._journal = journal
        self._id = session_id

    def changed(self) -> None:
        self._registry.changed(self._id)

    def turned(self, status: str, finished: bool, attached: bool) -> None:
        predicate = "has finished" if finished else _PREDICATES[status]
        self._journal.emit(self._id, "state", predicate, status=status, finished=finished, attached=attached)
        self.changed()

    def asked(self, ask: Ask) -> None:
        predicate = f"asks for {ask.tool}: {ask.detail[:_LONGEST_DETAIL]}"
        self._journal.emit(self._id, "approval", predicate, id=ask.id, tool=ask.tool)
        self.changed()

    def answered(self, ask: Ask, outcome: str) -> None:
        predicate = f"{_OUTCOMES[outcome]} {ask.tool}: {ask.detail[:_LONGEST_DETAIL]}"
        self._journal.emit(self._id, "answer", predicate, id=ask.id, outcome=outcome)
        self.changed()
