"""Holds the schedules, with their histories and environments, and saves every change to them."""

import asyncio
import contextlib
import itertools
import logging
from datetime import timedelta

from msgspec.structs import asdict

from graithd.flows.schedules.file import StoredSchedule, read_schedules, write_schedules
from graithd.flows.schedules.outcomes import final_outcome, mark_ended
from graithd.flows.schedules.run_output import RunOutputs, summary
from graithd.sessions.create import plan_session
from graithd.sessions.environment_fingerprint import EnvironmentFingerprint, fingerprint_key
from graithd.sessions.rename import MAX_NAME, check_name
from graithd.state.fleet import Fleet
from graithd.state.records import now
from graithd.state.services import Notify
from graithd.structs import replace
from protocol.config.load import did_you_mean
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.messaging import HUMAN
from protocol.messages.schedules import Plan, Schedule, ScheduledRun
from protocol.messages.sessions import Create, Environment

log = logging.getLogger(__name__)

MANY_RUNS_WARNING = 500
MAX_NAMED_VARIABLES = 8
_NUMBER_SUFFIX_CHARS = 10


class ScheduleStore:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._entries = read_schedules(fleet.paths.schedules)
        # Hold this lock from finding a schedule until its changed copy is saved.
        self.write_lock = asyncio.Lock()
        self.starting: set[str | None] = set()  # These are the ids of the sessions that are being created.
        self.outputs = RunOutputs(fleet)

    @property
    def names(self) -> list[str]:
        return list(self._entries)

    @property
    def waiting(self) -> list[str]:
        """The names of the schedules that cannot run, because their environment was lost."""
        return [name for name in self._entries if not self.environment(name)]

    @property
    def open_runs(self) -> list[ScheduledRun]:
        return [run for entry in self._entries.values() for run in entry.runs if run.outcome == "started"]

    def find(self, name: str) -> StoredSchedule:
        """Return the schedule called `name`, or raise `not_found`.

        A run that has just ended has its outcome filled in, although that may not be saved yet.
        """
        if not (entry := self._entries.get(name)):
            hint = did_you_mean(name, self._entries) or "`gr schedule list` shows them"
            raise GraithError("not_found", f"no schedule is named {name!r}", hint)
        for run in entry.runs:
            is_open = run.outcome == "started" and run.session_id not in self.starting
            if is_open and (end := final_outcome(self._fleet, run, bool(entry.plan.prompt))):
                entry = entry.with_run_replaced(run, mark_ended(self._fleet, run, *end))
        return entry

    def view(self, name: str) -> Schedule:
        entry = self.find(name)
        return Schedule(
            **asdict(entry.plan),
            next_run_at=entry.cron.next_after(entry.seen),
            waiting=not self.environment(name),
            waiting_reason=self.waiting_reason(name),
            last_run=entry.runs[-1] if entry.runs else None,
        )

    async def history(self, name: str, session: str | None) -> list[ScheduledRun]:
        """Return all runs with a summary of their output, or the run of `session` with its whole output."""
        runs = self.find(name).runs
        if session is None:
            return [replace(run, output=summary(await self.outputs.read(run))) for run in runs]
        for run in reversed(runs):
            if session in (run.session_name, run.session_id):
                return [replace(run, output=await self.outputs.read(run))]
        hint = f"`gr schedule history {name}` lists them"
        raise GraithError("not_found", f"no run of {name} had a session named {session[:80]!r}", hint)

    def environment(self, name: str) -> Environment | None:
        return self._fleet.environments.get(schedule_owner(name))

    def recover_environments(self) -> None:
        """Restore the environment of each schedule that has lost it, as in a reboot.

        The values come from the person's latest `gr` command, and only if they match the schedule's
        fingerprint.
        """
        for name in self.waiting:
            fingerprint, offered = self._entries[name].fingerprint, self._fleet.environments.get(HUMAN)
            if (
                fingerprint
                and offered
                and not self.environment(name)
                and not self._differences(name, offered)
            ):
                self._fleet.environments.keep(schedule_owner(name), fingerprint.rebuild(offered))

    def waiting_reason(self, name: str) -> str | None:
        """Return why a schedule has no environment and how to give it one, or None if it has one."""
        if self.environment(name):
            return None
        resume = f"`gr schedule resume {name}` gives it your current ones"
        if not self._entries[name].fingerprint:
            return f"its variables were lost when the daemon stopped; {resume}"
        offered = self._fleet.environments.get(HUMAN)
        if differences := offered and self._differences(name, offered):
            cause = f"your last command lacked its value of {_list_variables(differences)}"
        else:
            cause = "its variables were lost when the daemon stopped"
        return f"{cause}; run `gr list` in a shell that has its variables, or {resume}"

    async def adopt_environment(self, name: str, environment: Environment, notify: Notify) -> None:
        """Make `environment` the one that the schedule runs with. The caller holds `write_lock`."""
        entry, differences = self.find(name), self._differences(name, environment)
        await self.save(self.with_fingerprint(entry, environment))
        self._fleet.environments.keep(schedule_owner(name), environment)
        if differences:
            notify(Notice(f"from now on {name} runs with this shell's {_list_variables(differences)}"))

    def with_fingerprint(self, entry: StoredSchedule, environment: Environment) -> StoredSchedule:
        return replace(
            entry, fingerprint=EnvironmentFingerprint.of(environment, fingerprint_key(self._fleet.paths))
        )

    def _differences(self, name: str, offered: Environment) -> list[str]:
        """Return the names of the variables in which `offered` does not match the schedule's fingerprint."""
        fingerprint = self._entries[name].fingerprint
        return fingerprint.differences(offered, fingerprint_key(self._fleet.paths)) if fingerprint else []

    def next_session(self, entry: StoredSchedule, environment: Environment) -> tuple[int, Create]:
        """Return the number of the schedule's next session, and the request that creates it."""
        plan, taken = entry.plan, {record.name for record in self._fleet.registry.records.values()}
        number = next(n for n in itertools.count(entry.number + 1) if f"{plan.name}-{n}" not in taken)
        return number, Create(
            name=f"{plan.name}-{number}",
            environment=environment,
            agent=plan.agent,
            model=plan.model,
            repo=plan.repo,
            base=plan.base,
            prompt=plan.prompt,
            budget=plan.budget,
        )

    async def add(self, plan: Plan, environment: Environment, notify: Notify) -> None:
        check_name(plan.name, "schedule", MAX_NAME - _NUMBER_SUFFIX_CHARS)
        self._check_name_is_free(plan.name)
        entry = StoredSchedule(replace(plan, cron=" ".join(plan.cron.split())), now())
        entry.cron.check(entry.seen)
        _, request = self.next_session(entry, environment)
        record = (await plan_session(self._fleet, request, None, notify)).record
        # The repository and HEAD are resolved now, because the command may have been run in a worktree that
        # is later removed.
        workspace = record.workspace
        base = (workspace.base_branch or workspace.base_commit) if plan.base == "HEAD" else plan.base
        plan = replace(
            entry.plan, agent=record.agent, repo=workspace.repo.path if workspace.repo else None, base=base
        )
        async with self.write_lock:
            self._check_name_is_free(plan.name)
            await self.save(self.with_fingerprint(StoredSchedule(plan, now()), environment))
            self._fleet.environments.keep(schedule_owner(plan.name), environment)
        retention = timedelta(seconds=self._fleet.settings.config.delete.retention or 0)
        kept_until = entry.seen + min(retention or timedelta.max, timedelta(days=365))
        if len(entry.cron.between(entry.seen, kept_until)) > MANY_RUNS_WARNING:
            cause = f"each run's files stay for delete.retention, so over {MANY_RUNS_WARNING} may pile up"
            notify(Notice(f"{cause}: shorten that, or free them with `gr purge`"))

    async def follow_repository(self, old: str, new: str) -> None:
        async with self.write_lock:
            for entry in map(self.find, self.names):
                if entry.plan.repo == old:
                    await self.save(replace(entry, plan=replace(entry.plan, repo=new)))

    async def remove(self, name: str) -> None:
        async with self.write_lock:
            self.find(name)
            await self._write({key: entry for key, entry in self._entries.items() if key != name})
            self._fleet.environments.keep(schedule_owner(name), None)

    async def save(self, entry: StoredSchedule) -> None:
        """Save a schedule, and the output of any run that has just ended. The caller holds `write_lock`."""
        if entry == (before := self._entries.get(entry.plan.name)):
            return
        were_open = {run.session_id for run in before.runs if not run.ended_at} if before else set()
        for run in entry.runs_with_sessions:
            if run.ended_at and run.session_id in were_open:
                with contextlib.suppress(OSError):  # The output is saved again before the session is deleted.
                    await self.outputs.save(run)
        await self._write(self._entries | {entry.plan.name: entry})

    async def amend(self, name: str, old: ScheduledRun, new: ScheduledRun) -> None:
        """Replace one run in a schedule's history. A failure to save is only logged."""
        async with self.write_lock:
            if entry := self._entries.get(name):
                try:
                    await self.save(entry.with_run_replaced(old, new))
                except GraithError as error:
                    log.error(error.message)

    async def _write(self, entries: dict[str, StoredSchedule]) -> None:
        await asyncio.to_thread(write_schedules, self._fleet.paths.schedules, list(entries.values()))
        self.outputs.remove(_session_ids(self._entries) - _session_ids(entries))
        self._entries = entries

    def _check_name_is_free(self, name: str) -> None:
        if name in self._entries:
            hint = "remove it, or choose another name"
            raise GraithError("name_in_use", f"a schedule named {name!r} exists already", hint)


def _session_ids(entries: dict[str, StoredSchedule]) -> set[str | None]:
    return {run.session_id for entry in entries.values() for run in entry.runs}


def _list_variables(names: list[str]) -> str:
    text, others = ", ".join(names[:MAX_NAMED_VARIABLES]), len(names) - MAX_NAMED_VARIABLES
    return f"{text} and {others} more" if others > 0 else text


def schedule_owner(name: str) -> str:
    """Return the key under which a schedule's environment is kept and its events are emitted.

    The key has a colon, which no session's name or id can have.
    """
    return f"schedule:{name}"
