"""Keeps the status bar of every attached session current."""

from graithd.state.fleet import Fleet
from graithd.state.session_view import view
from graithd.structs import replace
from graithd.terminal.status_bar import describe


class StatusBars:
    def __init__(self, fleet: Fleet) -> None:
        self.hosts: dict[str, str | None] = {}  # What the latest viewer of each session calls this machine.
        self._fleet = fleet
        self._needing_attention: set[str] = set()

    async def run(self) -> None:
        fleet = self._fleet
        with fleet.registry.subscribe() as changes:
            changed = set(fleet.registry.records)
            while True:
                self._needing_attention -= changed
                present = changed & fleet.registry.records.keys()
                self._needing_attention |= {key for key in present if view(fleet, key).needs_attention}
                for session_id, console in fleet.consoles.items():
                    if console.viewers:
                        self.update(session_id)
                changed = await changes.take()

    def update(self, session_id: str) -> None:
        fleet = self._fleet
        others = len(self._needing_attention - {session_id})
        session, host = view(fleet, session_id), self.hosts.get(session_id)
        session = replace(session, name=f"{host[:64]}:{session.name}") if host else session
        segments = describe(session, others, fleet.settings.config.keybindings.bound())
        fleet.console(session_id).audience.set_status(segments)
