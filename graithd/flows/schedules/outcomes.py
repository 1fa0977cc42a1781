"""Works out from a scheduled run's session whether the run is still going, and how it ended."""

import time

from graithd.agents.activity import AT_PROMPT, DIALOGS
from graithd.state.agent_status.monitor import FIRST_TURN_TIMEOUT
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.records import Record, now
from graithd.structs import replace
from protocol.messages.schedules import RunOutcome, ScheduledRun


def session_of(fleet: Fleet, run: ScheduledRun) -> LiveSession | None:
    """Return a scheduled run's session, or None if it has none or the session has been purged."""
    return fleet.sessions.get(run.session_id or "")


def final_outcome(fleet: Fleet, run: ScheduledRun, prompted: bool) -> tuple[RunOutcome, str] | None:
    """Return the outcome of a run and the reason for it, or None if the run is still going.

    The run of an agent that reports no status goes on until the agent exits.
    """
    if not (session := session_of(fleet, run)):
        return "failed", "the daemon went down while starting it"
    record = session.record
    if record.deleted_at:
        return "failed", "it was deleted"
    monitor, launch = session.monitor, session.launch
    if record.interrupted:
        return "failed", "it was killed, or the daemon or the machine went down"
    if record.status in ("stopped", "errored"):
        if record.status == "errored":
            return "failed", f"it exited with code {record.exit_code}"
        if not record.asleep and (record.exit_code or not record.launch or (launch and launch.stopping)):
            return "failed", "it was stopped"
        return "finished", "its exit code is unknown" if record.exit_code is None else ""
    if monitor.status not in AT_PROMPT:
        return None
    if session.is_over_budget:
        return "failed", f"it spent its budget of ${record.budget:g}"
    if monitor.status == "error":
        return "failed", "its agent hit an error"
    # Agents look ready for a moment before they take up their first prompt.
    settled = monitor.activity.seen.first_turn_at or time.time() - monitor.activity.since > FIRST_TURN_TIMEOUT
    return ("finished", "") if settled or not prompted else None


def overlap_reason(fleet: Fleet, run: ScheduledRun) -> str | None:
    """Return why the scheduled run `run` is still busy, so that the next must not start, or None.

    The sessions that the run's agent has started count as a part of the run.
    """
    for each in sessions_of(fleet, run):
        if (status := each.monitor.status) in DIALOGS:
            return f"{each.name} is waiting for an answer"
        if status == "active":
            return f"{each.name} is still working"
    return f"{run.session_name} is still running" if run.outcome == "started" else None


def sessions_of(fleet: Fleet, run: ScheduledRun) -> list[LiveSession]:
    """Return the run's own session, followed by the sessions that it started."""
    session = session_of(fleet, run)
    return [session, *fleet.descendants(session)] if session else []


def mark_ended(fleet: Fleet, run: ScheduledRun, outcome: RunOutcome, reason: str) -> ScheduledRun:
    """Return a copy of the run that ends now, with this outcome."""
    record = fleet.registry.records.get(run.session_id or "")
    launch_id = record.launch.id if record and record.launch else None
    return replace(run, outcome=outcome, reason=reason, ended_at=now(), launch_id=launch_id)


def was_resumed(record: Record, run: ScheduledRun) -> bool:
    """Whether the session's agent has been started again since the run ended."""
    if not (record.launch and run.ended_at):
        return False
    if run.launch_id:
        return record.launch.id != run.launch_id
    return record.launch.started > run.ended_at.timestamp()


def time_left(fleet: Fleet, run: ScheduledRun, timeout: float) -> float:
    """Return the seconds until the run's time limit. A sleep of the machine or a clock jump uses up none."""
    return run.at.timestamp() - fleet.clock.cutoff(timeout) if timeout else float("inf")
