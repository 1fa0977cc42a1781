"""Messages about schedules, which start sessions at the times of a cron line.

`Plan` and `ScheduledRun` are also the format of schedules.json.
"""

from datetime import datetime
from typing import Annotated, Literal

import msgspec

from protocol.messages import Done, Message, Request
from protocol.messages.fields import LocalPath, Name, SessionRef, Verbatim
from protocol.messages.sessions import Dollars, Environment, Session

RunOutcome = Literal["started", "finished", "failed", "skipped", "missed"]
Trigger = Literal["cron", "catch-up", "manual"]

DEFAULT_TIMEOUT = 4 * 3600.0


class Plan(Message, kw_only=True):
    """When a schedule runs and what it starts. The fields from `agent` to `budget` are as in `Create`."""

    name: Name
    cron: Verbatim
    timezone: Verbatim | None = None  # A value for the TZ variable. None means the machine's time zone.
    agent: Verbatim | None = None
    model: Verbatim | None = None
    repo: LocalPath | None = None
    base: Verbatim | None = None
    prompt: Verbatim | None = None
    budget: Dollars | None = None
    # The time limit of each run, in seconds. 0 means no limit.
    timeout: Annotated[float, msgspec.Meta(ge=0, le=1e10)] = DEFAULT_TIMEOUT


class ScheduledRun(msgspec.Struct, frozen=True, kw_only=True):
    """An entry in a schedule's history: a run that it started, or one that was skipped or missed."""

    at: datetime
    outcome: RunOutcome
    reason: Verbatim = ""
    trigger: Trigger = "cron"
    count: int = 1  # Consecutive due times that had the same outcome and started no session share an entry.
    ended_at: datetime | None = None
    session_id: Verbatim | None = None
    session_name: Verbatim | None = None
    kept: bool = False  # The session expired with work in it, so it is left for the person.
    # When the schedule deleted the session, which had expired with no work in it.
    deleted_at: datetime | None = None
    # The agent launch that the run ended with. A later launch means that the session was resumed.
    launch_id: Verbatim | None = None
    output: Verbatim = ""  # What the session printed. This is filled in only in replies.


class Schedule(Plan, kw_only=True):
    next_run_at: datetime | None
    waiting: bool  # The schedule has lost its environment, and starts nothing until it gets one.
    last_run: ScheduledRun | None
    waiting_reason: Verbatim | None = None


class Schedules(Message):
    schedules: list[Schedule]


class Runs(Message):
    runs: list[ScheduledRun]  # Oldest first.


class AddSchedule(Request[Schedule]):
    plan: Plan
    environment: Environment


class RemoveSchedule(Request[Schedule]):
    name: Name


class RunSchedule(Request[Session]):
    name: Name
    environment: Environment  # Used if the schedule has lost its own environment.


class ResumeSchedule(Request[Schedule]):
    name: Name
    environment: Environment  # This replaces the schedule's environment.


class ListSchedules(Request[Schedules]):
    pass


class ListRuns(Request[Runs]):
    name: Name
    session: SessionRef | None = None  # Return only the run that started this session, with its whole output.


class LendEnvironment(Request[Done]):
    """Offer the caller's environment variables to the schedules that cannot run until they get theirs back.

    A client sends this if the daemon's `HandshakeOk` has `wants_environment` set.
    """

    environment: Environment
