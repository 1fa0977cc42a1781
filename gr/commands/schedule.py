import os
import time
from datetime import datetime
from typing import IO

import click

from gr.commands.new import check_flags, repo_folder
from gr.commands.shared.declaration import HelpSection, gr_group
from gr.commands.shared.invocation import CommandOutput, global_options, pass_client
from gr.commands.shared.parameters import TEXT, TEXT_FILE, dollars, duration
from gr.commands.shared.start_session import first_prompt
from gr.completion import candidates
from gr.tables.cell_text import COLUMN_GAP, display_width, pad_or_truncate, time_since
from protocol.client import Client
from protocol.durations import exact_duration, format_duration
from protocol.messages import schedules as wire
from protocol.messages.schedules import Schedule, ScheduledRun
from protocol.messages.sessions import Environment
from protocol.paths import tilde
from protocol.text import inert_line

name_argument = click.argument("name", type=TEXT, shell_complete=candidates.schedules)


@gr_group("schedule", HelpSection.START)
@global_options
def command() -> None:
    """Start sessions on a schedule, given as a cron line."""


@command.command()
@click.argument("name", type=TEXT)
@click.argument("cron", type=TEXT)
@click.option(
    "--agent",
    metavar="NAME",
    shell_complete=candidates.agents,
    help="Run this agent, in place of default_agent.",
)
@click.option("--base", metavar="BRANCH", help="Start each run from this. By default, the default branch.")
@click.option(
    "-C",
    "--repo",
    metavar="PATH",
    type=click.Path(readable=False),
    help="Use this repository. By default, the one you are in.",
)
@click.option("--no-repo", is_flag=True, help="Work in an empty folder, with no repository.")
@click.option("-p", "--prompt", help="Give the agent this first prompt.")
@click.option(
    "--prompt-file", type=TEXT_FILE, help="Read the prompt from a file, or - for stdin. It is read once, now."
)
@click.option("-m", "--model", metavar="NAME", help="Have the agent use this model.")
@click.option("--budget", type=dollars, help="Interrupt a run once it has spent this, such as '$5'.")
@click.option(
    "--timeout",
    type=duration,
    default=exact_duration(wire.DEFAULT_TIMEOUT),
    show_default=True,
    help="Stop a run that is still going after this long. 0 is no limit.",
)
@pass_client
def add(
    client: Client,
    name: str,
    cron: str,
    agent: str | None,
    base: str | None,
    repo: str | None,
    no_repo: bool,
    prompt: str | None,
    prompt_file: IO[str] | None,
    model: str | None,
    budget: float | None,
    timeout: float,
) -> CommandOutput:
    """Add a schedule that starts a session at each tick of CRON.

    CRON is one argument, such as '30 9 * * mon-fri' or @daily, in local time. A tick is skipped if the
    previous run is still working.
    """
    check_flags(click.get_current_context().params)
    plan = wire.Plan(
        name=name,
        cron=cron,
        timezone=os.environ.get("TZ") or None,
        agent=agent,
        model=model,
        repo=None if no_repo else repo_folder(repo),
        base=base,
        prompt=first_prompt(prompt, prompt_file),
        budget=budget,
        timeout=timeout,
    )
    added = client.request(wire.AddSchedule(plan, Environment.current()))
    return CommandOutput(added, f"Added {added.name} ({added.agent}). Its next run is on {_next_run(added)}.")


@command.command("list")
@pass_client
def list_schedules(client: Client) -> CommandOutput:
    """List the schedules, with their next and last runs."""
    listed = client.request(wire.ListSchedules())
    if not listed.schedules:
        return CommandOutput(listed, "No schedules. Add one with `gr schedule add NAME CRON`.")
    rows = [
        [
            each.name,
            _cron_text(each),
            each.agent or "",
            tilde(each.repo or ""),
            _next_run(each),
            _last_run(each),
        ]
        for each in listed.schedules
    ]
    table = _table(["NAME", "CRON", "AGENT", "REPO", "NEXT", "LAST"], rows)
    waiting = [f"{each.name} is waiting: {each.waiting_reason}." for each in listed.schedules if each.waiting]
    return CommandOutput(listed, "\n".join([*table, "", *waiting] if waiting else table))


@command.command()
@name_argument
@click.argument("run_name", type=TEXT, metavar="[RUN]", required=False)
@pass_client
def history(client: Client, name: str, run_name: str | None) -> CommandOutput:
    """Show the outcomes of a schedule's runs.

    Runs are listed oldest first, each with the end of its output. RUN is the name of a run's session, and
    shows that run with all of its output.
    """
    listed = client.request(wire.ListRuns(name, run_name))
    if not listed.runs:
        return CommandOutput(listed, f"{name} has not run yet.")
    rows = [
        [_moment(run.at), _outcome(run), run.session_name or "", _took(run), _note(run)]
        for run in listed.runs
    ]
    titles, *table = _table(["WHEN", "OUTCOME", "SESSION", "TOOK", "NOTE"], rows)
    lines = [titles]
    for row, run in zip(table, listed.runs, strict=True):
        lines += [row, *(f"    {line}".rstrip() for line in run.output.splitlines())]
    if not run_name and any(run.output.startswith("…\n") for run in listed.runs):
        lines += ["", f"`gr schedule history {name} SESSION` shows all of a run's output."]
    return CommandOutput(listed, "\n".join(lines))


@command.command()
@name_argument
@pass_client
def resume(client: Client, name: str) -> CommandOutput:
    """Give a schedule this shell's environment.

    All of its later runs use that environment. A schedule that was waiting for one starts running again.
    """
    resumed = client.request(wire.ResumeSchedule(name, Environment.current()))
    return CommandOutput(resumed, f"{name} has this shell's environment.")


@command.command()
@name_argument
@pass_client
def run(client: Client, name: str) -> CommandOutput:
    """Start a run now, unless the last one is still working."""
    session = client.request(wire.RunSchedule(name, Environment.current()))
    return CommandOutput(session, f"Started {session.name} ({session.agent})")


@command.command()
@name_argument
@pass_client
def remove(client: Client, name: str) -> CommandOutput:
    """Remove a schedule and its history. Its sessions stay."""
    return CommandOutput(client.request(wire.RemoveSchedule(name)), f"Removed {name}")


def _moment(moment: datetime) -> str:
    return f"{moment.astimezone():%a %Y-%m-%d %H:%M:%S}"


def _cron_text(schedule: Schedule) -> str:
    return f"{schedule.cron} ({schedule.timezone})" if schedule.timezone else schedule.cron


def _next_run(schedule: Schedule) -> str:
    if schedule.waiting or not (due := schedule.next_run_at):
        return "waiting" if schedule.waiting else "never"
    return f"{_moment(due).removesuffix(':00')}, in {format_duration(due.timestamp() - time.time())}"


def _last_run(schedule: Schedule) -> str:
    run = schedule.last_run
    return f"{run.outcome} {time_since(run.ended_at or run.at)} ago" if run else ""


def _outcome(run: ScheduledRun) -> str:
    return f"{run.outcome} {run.count} times" if run.count > 1 else run.outcome


def _took(run: ScheduledRun) -> str:
    return format_duration((run.ended_at - run.at).total_seconds()) if run.session_id and run.ended_at else ""


def _note(run: ScheduledRun) -> str:
    tidied = "changed nothing, so deleted: see `gr restore`" if run.deleted_at else ""
    return "; ".join(filter(None, ["" if run.trigger == "cron" else run.trigger, run.reason, tidied]))


def _table(titles: list[str], rows: list[list[str]]) -> list[str]:
    """Return the lines of an aligned table, leaving out the columns that are empty."""
    columns = [[*map(inert_line, cells)] for cells in zip(titles, *rows, strict=True) if any(cells[1:])]
    padded = (
        [pad_or_truncate(cell, max(map(display_width, cells)) + COLUMN_GAP) for cell in cells]
        for cells in columns
    )
    return ["".join(row).rstrip() for row in zip(*padded, strict=True)]
