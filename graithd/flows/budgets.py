"""Keeps each session's costs current, and holds it to its budget."""

import asyncio
import logging
from pathlib import Path

from graithd.agents.catalog import adapter_for
from graithd.agents.ledger import update_ledger
from graithd.sessions.command_line import site_of
from graithd.sessions.send_keys import interrupt
from graithd.state.fleet import Fleet
from graithd.state.records import Record
from protocol.errors import GraithError

log = logging.getLogger(__name__)

PAUSE = 0.3


class Costs:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._read: dict[str, object] = {}  # What each ledger was last brought up to.
        self._interrupts: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """A session changes whenever its agent prints, and an agent that is spending shows a spinner."""
        fleet = self._fleet
        with fleet.registry.subscribe() as changes:
            changed = set(fleet.launches)
            while True:
                for session_id in changed:
                    if (record := fleet.registry.records.get(session_id)) and not record.deleted_at:
                        try:
                            await self._update(record)
                        except OSError as error:
                            log.error("cannot read costs", extra={"session": session_id, "error": error})
                        self._enforce(session_id)
                await asyncio.sleep(PAUSE)
                changed = await changes.take()

    async def _update(self, record: Record) -> None:
        fleet, monitor = self._fleet, self._fleet.monitor(record.id)
        agent = fleet.settings.config.agents.get(record.agent)
        if not (adapter := agent and adapter_for(record.agent, agent)):
            return
        prices = fleet.settings.config.prices
        paths = adapter.transcripts(site_of(record, fleet.agent_variables(record)), record.conversation)
        state = {path: _size(path) for path in paths}, prices
        if not paths or self._read.get(record.id) == state:
            return
        self._read[record.id] = state
        file = fleet.paths.output / record.id / "ledger"
        since = record.forked_at or record.created_at
        spent = await asyncio.to_thread(update_ledger, file, adapter, paths, since, prices)
        before, was_over = monitor.memory.spent, fleet.over_budget(record)
        if spent == before or not spent or record.id not in fleet.registry.records:
            return
        monitor.memory.spent = spent
        monitor.save()
        fleet.registry.changed(record.id)
        if fleet.over_budget(record) and not was_over:
            text = f"has spent its budget of ${record.budget:g}; `gr cost --budget` raises it"
            fleet.journal.emit(record.id, "budget", text, cost_usd=spent.dollars, budget_usd=record.budget)
        elif record.budget and spent.unpriced and not (before and before.unpriced):
            text = f"uses {spent.unpriced[0]}, which has no price, so its budget cannot hold; see [prices]"
            fleet.journal.emit(record.id, "budget", text, cost_usd=None, budget_usd=record.budget)

    def _enforce(self, session_id: str) -> None:
        fleet = self._fleet
        record = fleet.registry.records.get(session_id)
        spending = record and fleet.over_budget(record) and fleet.monitor(session_id).status == "active"
        if record and spending and session_id not in self._interrupts:
            self._interrupts[session_id] = asyncio.create_task(self._interrupt(record))

    async def _interrupt(self, record: Record) -> None:
        try:
            await interrupt(self._fleet, record)
        except GraithError as error:
            log.error("cannot hold a budget", extra={"session": record.id, "error": error})
        finally:
            del self._interrupts[record.id]


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else 0
