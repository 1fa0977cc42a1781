"""Keeps each session's cost up to date, and interrupts an agent that works past its budget."""

import asyncio
import logging
from pathlib import Path

from graithd.agents.catalog import adapter_for
from graithd.agents.ledger import update_ledger
from graithd.sessions.command_line import launch_context
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from protocol.errors import GraithError

log = logging.getLogger(__name__)

UPDATE_INTERVAL = 0.3


class CostTracker:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        # This holds the transcript sizes and prices from which each session's cost was last worked out.
        self._last_inputs: dict[str, object] = {}
        self._interrupts: dict[str, asyncio.Task[None]] = {}
        fleet.registry.on_remove.append(self._forget)

    async def run(self) -> None:
        """Update the cost of each session that changes, for as long as the daemon runs.

        No timer is needed: a session changes whenever its agent prints, and an agent that is spending money
        shows a spinner.
        """
        fleet = self._fleet
        with fleet.registry.subscribe() as changes:
            changed = {session.id for session in fleet.running()}
            while True:
                for session_id in changed:
                    if (session := fleet.sessions.get(session_id)) and _is_counted(session):
                        try:
                            await self._update(session)
                        except OSError as error:
                            log.error("cannot read costs", extra={"session": session_id, "error": error})
                        self._enforce(session)
                await asyncio.sleep(UPDATE_INTERVAL)
                changed = await changes.take()

    async def _update(self, session: LiveSession) -> None:
        """Store the new usage in a session's transcripts, for the session and for each of its ancestors.

        If that uses up a budget, emit an event and interrupt the agents that work under it. An event also
        warns of a model with no known price, for which no budget can hold.
        """
        record, monitor = session.record, session.monitor
        agent = session.config.agents.get(record.agent)
        if not (adapter := agent and adapter_for(record.agent, agent)):
            return
        prices = session.config.prices
        paths = adapter.transcripts(launch_context(record, session.agent_variables()), record.conversation)
        inputs = {path: _size(path) for path in paths}, prices
        if not paths or self._last_inputs.get(record.id) == inputs:
            return
        self._last_inputs[record.id] = inputs
        file = session.output_folder / "ledger"
        since = record.forked_at or record.created_at
        spent = await asyncio.to_thread(update_ledger, file, adapter, paths, since, prices)
        before = session.spent
        if spent == before or not spent or not session.is_stored:
            return
        within_budget = [each for each in session.lineage if not each.has_spent_budget]
        monitor.activity.spent = spent
        # Each ancestor keeps its own copy of the amount, so that a purge of this session gives nothing back.
        for ancestor in session.lineage[1:]:
            ancestor.monitor.activity.spent_by_children[session.id] = spent.dollars
        for each in session.lineage:
            each.monitor.save()
            each.changed()
        for payer in within_budget:
            if payer.has_spent_budget:
                self._report_spent(payer)
        budget = next(filter(None, (each.record.budget for each in session.lineage)), None)
        if budget and not session.is_over_budget and spent.unpriced and not (before and before.unpriced):
            text = f"uses {spent.unpriced[0]}, which has no price, so its budget cannot hold; see [prices]"
            session.emit("budget", text, cost_usd=None, budget_usd=budget)

    def _report_spent(self, payer: LiveSession) -> None:
        budget = payer.record.budget
        text = f"has spent its budget of ${budget:g}; `gr cost --budget` raises it"
        payer.emit("budget", text, cost_usd=payer.dollars_with_children, budget_usd=budget)
        for session in self._fleet.running():
            self._enforce(session)

    def _enforce(self, session: LiveSession) -> None:
        """Start interrupting the agent if it is working while over its budget."""
        is_spending = session.is_stored and session.is_over_budget and session.monitor.status == "active"
        if is_spending and session.id not in self._interrupts:
            self._interrupts[session.id] = asyncio.create_task(self._interrupt(session))

    async def _interrupt(self, session: LiveSession) -> None:
        try:
            await session.input.interrupt()
        except GraithError as error:
            log.error("cannot hold a budget", extra={"session": session.id, "error": error})
        finally:
            del self._interrupts[session.id]

    def _forget(self, session_id: str) -> None:
        self._last_inputs.pop(session_id, None)


def _is_counted(session: LiveSession) -> bool:
    """Whether to read a session's costs. A deleted session's are read only if they count for a parent."""
    record = session.record
    return not record.deleted_at or bool(session.parent and not record.unfinished)


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
