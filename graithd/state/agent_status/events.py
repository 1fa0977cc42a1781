"""Publishes the changes that a session's monitor sees, as events and as updates of the session."""

from graithd.agents.activity import AgentStatus
from graithd.state.agent_status.approvals import ApprovalOutcome, PendingApproval
from graithd.state.event_log import EventLog
from graithd.state.registry import Registry

_STATUS_PHRASES = {
    "active": "is working",
    "ready": "is ready",
    "approval": "is waiting for an approval",
    "question": "has a question",
    "error": "hit an error",
    "unknown": "shows no known state",
}
_OUTCOME_PHRASES = {"allowed": "was allowed", "denied": "was denied", "elsewhere": "no longer waits for"}
_MAX_DETAIL = 500


class StatusReporter:
    def __init__(self, registry: Registry, event_log: EventLog, session_id: str) -> None:
        self._registry = registry
        self._event_log = event_log
        self._id = session_id

    def changed(self) -> None:
        self._registry.changed(self._id)

    def status_changed(self, status: AgentStatus, finished: bool, attached: bool) -> None:
        predicate = "has finished" if finished else _STATUS_PHRASES[status]
        self._event_log.emit(
            self._id, "state", predicate, status=status, finished=finished, attached=attached
        )
        self.changed()

    def asked(self, ask: PendingApproval) -> None:
        predicate = f"asks for {ask.tool}: {ask.detail[:_MAX_DETAIL]}"
        self._event_log.emit(self._id, "approval", predicate, id=ask.id, tool=ask.tool)
        self.changed()

    def answered(self, ask: PendingApproval, outcome: ApprovalOutcome) -> None:
        predicate = f"{_OUTCOME_PHRASES[outcome]} {ask.tool}: {ask.detail[:_MAX_DETAIL]}"
        self._event_log.emit(self._id, "answer", predicate, id=ask.id, outcome=outcome)
        self.changed()
