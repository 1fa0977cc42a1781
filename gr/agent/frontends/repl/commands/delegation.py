"""The commands for subagents and workers."""

import re
import textwrap
from collections.abc import Iterator

from gr.agent.budget import with_limit
from gr.agent.extensions.delegation import daemon
from gr.agent.extensions.delegation.extension import Delegation, Fleet
from gr.agent.extensions.delegation.task_pool import Member
from gr.agent.extensions.delegation.workers import Worker
from gr.agent.frontends.repl import reports
from gr.agent.frontends.repl.ansi import DIM
from gr.agent.frontends.repl.commands import command
from gr.agent.frontends.repl.state import Sitting
from protocol.config.schema import Budget
from protocol.errors import GraithError
from protocol.messages.sessions import Delete, ListSessions
from protocol.text import counted

MOST_AT_ONCE = 64
SUBAGENTS_SHOWN = 10

_FLAGS = "--workers", "--concurrency", "--budget", "--review"
_USAGE = "write /fleet [--workers MODEL] [--concurrency N] [--budget LIMIT] [--review] PROMPT"
_FLAG = re.compile(r"--review(?:\s+|\Z)|(--workers|--concurrency|--budget)(?:=|\s+)(\S+)\s*")

_STEPS = """\
[graith] Do this with a fleet. Look at just enough to split it into parts that do not depend on each other, \
and change different files where they can. Give them all to one Task call, as `prompts` that each stand \
alone, with a type that writes unless they only read. Then call TakeWork for each worker, resolve any \
conflicts, and check the whole. If it cannot be split, say so and do it yourself."""
_REVIEW = " Before you answer, have an agent that only reads review all the changes, and mend what it finds."


@command("fleet", "[FLAGS] PROMPT", words=lambda _: _FLAGS)
async def fleet(sitting: Sitting, text: str) -> str:
    """Split a task over parallel workers"""
    sitting.ensure_agent()
    settings, review = Fleet(), ""
    while found := _FLAG.match(text):
        text, flag, value = text[found.end() :], found[1], (found[2] or "").strip("'\"")
        if flag == "--workers":
            settings = settings._replace(model=str(sitting.assembly.model(value).choice))
        elif flag == "--concurrency":
            settings = settings._replace(concurrency=_concurrency(value))
        elif flag == "--budget":
            settings = settings._replace(budget=with_limit(settings.budget or Budget(), value))
        else:
            review = _REVIEW
    if text.startswith("--") and not text.startswith("-- "):
        raise GraithError("usage", f"{text.split()[0][:40]} is no flag of /fleet, or lacks its value", _USAGE)
    if not (text := text.removeprefix("-- ").strip()):
        raise GraithError("usage", "/fleet needs a task", _USAGE)
    sitting.assembly.extensions[Delegation].next_fleet = settings
    return f"{text}\n\n{_STEPS}{review}"


def _concurrency(text: str) -> int:
    if not (re.fullmatch("[0-9]{1,3}", text) and 1 <= int(text) <= MOST_AT_ONCE):
        raise GraithError("usage", f"--concurrency takes 1 to {MOST_AT_ONCE}, and not {text[:40]!r}")
    return int(text)


@command("tasks", "[clear]", at_once=True, words=lambda _: ["clear"])
async def tasks(sitting: Sitting, text: str) -> None:
    """Show the task list, subagents, workers and jobs"""
    delegation = sitting.assembly.extensions[Delegation]
    if text == "clear":
        sitting.view.say(
            f"Deleted {counted(await _clear(delegation), 'worker')}; `gr restore` undoes it.", DIM
        )
    elif text:
        raise GraithError("usage", f"/tasks takes only `clear`, and not {text[:40]!r}")
    else:
        rows = ((label, _one_line(value)) for label, value in _rows(sitting, delegation))
        sitting.view.say(reports.table(rows) or "There are no tasks, subagents, workers or jobs.")


async def _clear(delegation: Delegation) -> int:
    """Those that have nothing more to give, unless the person has started them again."""
    spent = [each for each in delegation.workers if each.state == "taken" or each.files == []]
    live = (await daemon.ask(ListSessions(fresh=False))).sessions if spent else []
    stopped = {each.id for each in live if each.status != "running"}
    gone = [(each, each.session.id) for each in spent if each.session and each.session.id in stopped]
    for worker, id in gone:
        await daemon.ask(Delete(id))
        delegation.members.remove(worker)
    return len(gone)


def _rows(sitting: Sitting, delegation: Delegation) -> Iterator[tuple[str, str]]:
    yield from ((f"Task ({task.status})", task.content) for task in sitting.conversation.tasks)
    subagents = [each for each in delegation.members if not isinstance(each, Worker)]
    for each in subagents:
        if each in subagents[-SUBAGENTS_SHOWN:] or each in delegation.busy:
            yield f"Subagent ({each.state})", _described(each, each.prompt)
    for worker in delegation.workers:
        yield f"Worker ({worker.state})", _described(worker, worker.diffstat or worker.prompt)
    for id, job in sitting.ready.bench.jobs.background.items() if sitting.ready else ():
        state = "running" if job.exit_code is None else f"exit code {job.exit_code}"
        yield f"Job ({state})", f"{id}: {job.command}"


def _described(member: Member, otherwise: str) -> str:
    return f"{member.name}: {member.doing or otherwise}"


def _one_line(text: str) -> str:
    return textwrap.shorten(text[:1000], 100, placeholder="…")
