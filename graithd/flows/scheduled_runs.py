"""The session of a scheduled run: whether it is still at work, how it ended, and what becomes of it."""

import os
import time

from msgspec.structs import replace

from graithd.agents.activity import AT_PROMPT, DIALOGS
from graithd.sessions.delete import check_unshared, delete, purge
from graithd.sessions.fleet import Fleet, Notify
from graithd.sessions.monitor import FIRST_TURN_TIME
from graithd.sessions.records import Record
from graithd.sessions.stop import can_resume, end_agents
from graithd.sessions.work import Work
from protocol.messages.schedules import Outcome, Plan, Run
from protocol.messages.sessions import Create, Environment


def request_for(plan: Plan, name: str, environment: Environment) -> Create:
    return Create(
        name=name,
        environment=environment,
        agent=plan.agent,
        model=plan.model,
        repo=plan.repo,
        base=plan.base,
        prompt=plan.prompt,
        budget=plan.budget,
    )


def ending(fleet: Fleet, run: Run, prompted: bool) -> tuple[Outcome, str] | None:
    """None while it goes on. An agent that tells no state goes on until it exits."""
    record = fleet.registry.records.get(run.session_id or "")
    if not record:
        return "failed", "the daemon went down while starting it"
    if record.deleted_at:
        return "failed", "it was deleted"
    monitor, launch = fleet.monitor(record.id), fleet.launches.get(record.id)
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
    if fleet.over_budget(record):
        return "failed", f"it spent its budget of ${record.budget:g}"
    if monitor.status == "error":
        return "failed", "its agent hit an error"
    # Agents look ready for a moment before they take up their first prompt.
    settled = monitor.memory.seen.first_turn_at or time.time() - monitor.memory.since > FIRST_TURN_TIME
    return ("finished", "") if settled or not prompted else None


def obstacle(fleet: Fleet, run: Run) -> str | None:
    """Why the next run would overlap this one. The sessions that it started count as a part of it."""
    record = fleet.registry.records.get(run.session_id or "")
    for each in [record, *fleet.registry.descendants(record.id)] if record else []:
        if (status := fleet.monitor(each.id).status) in DIALOGS:
            return f"{each.name} is waiting for an answer"
        if status == "active":
            return f"{each.name} is still working"
    return f"{run.session_name} is still running" if run.outcome == "started" else None


async def retire(fleet: Fleet, run: Run) -> None:
    """End its processes. Its files stay, and so does its conversation."""
    if record := _left_alone(fleet, run):
        async with fleet.locked(record) as record:
            if not _left_alone(fleet, run):
                return
            if launch := fleet.launches.get(record.id):
                launch.stopping = True
                await fleet.registry.observe(record.id, asleep=can_resume(fleet, record))
            await end_agents(fleet, [record])


async def clear_away(fleet: Fleet, run: Run, notify: Notify) -> Run:
    """Delete its session, if that has made nothing. Returns the run, with what was decided."""
    if not (record := _left_alone(fleet, run)):
        return run
    if fleet.registry.descendants(record.id) or await _has_work(fleet, record):
        return replace(run, kept=True)
    if not _left_alone(fleet, run):
        return run
    check_unshared(fleet, [record])
    await delete(fleet, record, notify)
    return replace(run, deleted_at=fleet.registry.records[record.id].deleted_at)


async def forget(fleet: Fleet, run: Run) -> None:
    """For a run that `clear_away` deleted. A frequent schedule would fill the disk within the retention."""
    record = fleet.registry.records.get(run.session_id or "")
    if record and record.deleted_at and record.deleted_at == run.deleted_at:
        await purge(fleet, record)


def _left_alone(fleet: Fleet, run: Run) -> Record | None:
    """Its session, unless that is in use. One that was renamed or resumed has become the person's."""
    record = fleet.registry.records.get(run.session_id or "")
    if not record or record.deleted_at or record.name != run.session_name or not run.ended_at:
        return None
    resumed = record.launch and record.launch.started > run.ended_at.timestamp()
    in_use = fleet.console(record.id).viewers or fleet.monitor(record.id).memory.seen.typed_by_person
    return None if resumed or in_use or obstacle(fleet, run) else record


async def _has_work(fleet: Fleet, record: Record) -> bool:
    if not record.workspace.repo:
        return bool(os.listdir(record.workspace.path))
    work = Work.of(fleet, record)
    head, uncommitted = await work.look()
    return bool(uncommitted) or head != record.workspace.base_commit or await work.has_committed()
