"""Schedules, which start sessions on a cron line. schedules.json stores `Plan` and `Run` as they are."""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.sessions import Dollars, Environment, Session

Outcome = Literal["started", "finished", "failed", "skipped", "missed"]
Trigger = Literal["cron", "catch-up", "manual"]

DEFAULT_TIMEOUT = 4 * 3600.0


class Plan(Message, kw_only=True):
    """When, and what. The fields from `agent` to `budget` are those of `Create`."""

    name: str
    cron: str
    timezone: str | None = None  # As in TZ. None follows the machine's.
    agent: str | None = None
    model: str | None = None
    repo: str | None = None
    base: str | None = None
    prompt: str | None = None
    budget: Dollars | None = None
    timeout: Annotated[float, msgspec.Meta(ge=0, le=1e10)] = DEFAULT_TIMEOUT  # For each run. 0 is no limit.


class Run(msgspec.Struct, frozen=True, kw_only=True):
    at: datetime
    outcome: Outcome
    reason: str = ""
    trigger: Trigger = "cron"
    count: int = 1  # Ticks in a row that came to the same, and to no session, share an entry.
    ended_at: datetime | None = None
    session_id: str | None = None
    session_name: str | None = None
    kept: bool = False  # The session grew old with work in it, and is left to the person.
    deleted_at: datetime | None = None  # It grew old with none, and the schedule deleted it.
    launch_id: str | None = None  # The start of its agent that the run ended with. A later one is a resume.
    output: str = ""  # What it printed. Only replies have this.


class Schedule(Plan, kw_only=True):
    next_run_at: datetime | None
    waiting: bool  # It has lost its environment, and starts nothing until it has one again.
    last_run: Run | None
    waiting_reason: str | None = None


class Schedules(Message):
    schedules: list[Schedule]


class Runs(Message):
    runs: list[Run]  # Oldest first.


class AddSchedule(Request[Schedule]):
    plan: Plan
    environment: Environment


class RemoveSchedule(Request[Schedule]):
    name: str


class RunSchedule(Request[Session]):
    name: str
    environment: Environment  # Offered to a schedule that has lost its own.


class ResumeSchedule(Request[Schedule]):
    name: str
    environment: Environment  # In place of the one that it had.


class ListSchedules(Request[Schedules]):
    pass


class ListRuns(Request[Runs]):
    name: str
    session: str | None = None  # Only the run that had this session, with its whole output.


class LendEnvironment(Request[Done]):
    """The answer to a handshake's `wants_environment`."""

    environment: Environment
