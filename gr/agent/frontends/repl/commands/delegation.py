"""The slash commands for subagents and workers: /fleet and /tasks."""

import re
import textwrap
from collections.abc import Iterator

from gr.agent.budget import parse_limit
from gr.agent.extensions.delegation import daemon
from gr.agent.extensions.delegation.extension import Delegation, FleetOptions
from gr.agent.extensions.delegation.task_pool import DelegatedTask
from gr.agent.extensions.delegation.workers import Worker
from gr.agent.frontends.repl import reports
from gr.agent.frontends.repl.ansi import DIM
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import ReplState
from protocol.config.schema import Budget
from protocol.errors import GraithError
from protocol.messages.sessions import Delete, ListSessions
from protocol.text import counted

MAX_CONCURRENCY = 64
MAX_SUBAGENTS_SHOWN = 10

_FLAGS = "--workers", "--concurrency", "--budget", "--review"
_USAGE = "write /fleet [--workers MODEL] [--concurrency N] [--budget LIMIT] [--review] PROMPT"
_FLAG = re.compile(r"--review(?:\s+|\Z)|(--workers|--concurrency|--budget)(?:=|\s+)(\S+)\s*")

_FLEET_PROMPT = """\
[graith] Do this with a fleet. Look at just enough to split it into parts that do not depend on each other, \
and change different files where they can. Give them all to one Task call, as `prompts` that each stand \
alone, with a type that writes unless they only read. Then call TakeWork for each worker, resolve any \
conflicts, and check the whole. If it cannot be split, say so and do it yourself."""
_REVIEW_PROMPT = (
    " Before you answer, have an agent that only reads review all the changes, and mend what it finds."
)


@command("fleet", "[FLAGS] PROMPT", completions=lambda _: _FLAGS)
async def fleet(repl: ReplState, text: str) -> str:
    """Split a task over parallel workers"""
    repl.ensure_agent()
    settings, review = FleetOptions(), ""
    while found := _FLAG.match(text):
        text, flag, value = text[found.end() :], found[1], (found[2] or "").strip("'\"")
        if flag == "--workers":
            settings = settings._replace(model=str(repl.factory.model(value).choice))
        elif flag == "--concurrency":
            settings = settings._replace(concurrency=_parse_concurrency(value))
        elif flag == "--budget":
            settings = settings._replace(budget=parse_limit(settings.budget or Budget(), value))
        else:
            review = _REVIEW_PROMPT
    if text.startswith("--") and not text.startswith("-- "):
        cause = f"{text.split()[0][:40]} is not a flag of /fleet, or lacks its value"
        raise GraithError("usage", cause, _USAGE)
    if not (text := text.removeprefix("-- ").strip()):
        raise GraithError("usage", "/fleet needs a task", _USAGE)
    repl.factory.extensions[Delegation].next_fleet = settings
    return f"{text}\n\n{_FLEET_PROMPT}{review}"


def _parse_concurrency(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,3}", text) and 1 <= int(text) <= MAX_CONCURRENCY):
        raise GraithError("usage", f"--concurrency takes 1 to {MAX_CONCURRENCY}, and not {text[:40]!r}")
    return int(text)


@command("tasks", "[clear]", immediate=True, completions=lambda _: ["clear"])
async def tasks(repl: ReplState, text: str) -> None:
    """Show the task list, subagents, workers and jobs"""
    delegation = repl.factory.extensions[Delegation]
    if text == "clear":
        deleted = await _delete_finished_workers(delegation)
        repl.view.say(f"Deleted {counted(deleted, 'worker')}; `gr restore` undoes it.", DIM)
    elif text:
        raise GraithError("usage", f"/tasks takes only `clear`, and not {text[:40]!r}")
    else:
        rows = ((label, _one_line(value)) for label, value in _rows(repl, delegation))
        repl.view.say(reports.table(rows) or "There are no tasks, subagents, workers or jobs.")


async def _delete_finished_workers(delegation: Delegation) -> int:
    """Delete the sessions of workers that changed nothing or whose changes are merged, and return how many.

    A worker that the person has started again is kept.
    """
    finished = [each for each in delegation.workers if each.state == "taken" or each.files == []]
    live = (await daemon.send(ListSessions(fresh=False))).sessions if finished else []
    stopped = {each.id for each in live if each.status != "running"}
    gone = [(each, each.session.id) for each in finished if each.session and each.session.id in stopped]
    for worker, id in gone:
        await daemon.send(Delete(id))
        delegation.all_tasks.remove(worker)
    return len(gone)


def _rows(repl: ReplState, delegation: Delegation) -> Iterator[tuple[str, str]]:
    yield from ((f"Task ({task.status})", task.content) for task in repl.conversation.tasks)
    subagents = [each for each in delegation.all_tasks if not isinstance(each, Worker)]
    for each in subagents:
        if each in subagents[-MAX_SUBAGENTS_SHOWN:] or each in delegation.busy:
            yield f"Subagent ({each.state})", _describe(each, each.prompt)
    for worker in delegation.workers:
        yield f"Worker ({worker.state})", _describe(worker, worker.diffstat or worker.prompt)
    for id, job in repl.agent_if_ready.context.jobs.background.items() if repl.agent_if_ready else ():
        state = "running" if job.exit_code is None else f"exit code {job.exit_code}"
        yield f"Job ({state})", f"{id}: {job.command}"


def _describe(task: DelegatedTask, fallback: str) -> str:
    return f"{task.name}: {task.activity or fallback}"


def _one_line(text: str) -> str:
    return textwrap.shorten(text[:1000], 100, placeholder="…")
