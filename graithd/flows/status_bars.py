"""Keeps the status bar of every attached session current."""

from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.session_view import view
from graithd.structs import replace
from graithd.terminal.status_bar import bar_segments


class StatusBars:
    def __init__(self, fleet: Fleet) -> None:
        # This holds, by session id, the name by which the latest viewer knows this machine.
        self.hosts: dict[str, str | None] = {}
        self._fleet = fleet
        self._needing_attention: set[str] = set()
        fleet.registry.on_remove.append(self._forget)

    async def run(self) -> None:
        fleet = self._fleet
        with fleet.registry.subscribe() as changes:
            changed = set(fleet.registry.records)
            while True:
                self._needing_attention -= changed
                present = filter(None, map(fleet.sessions.get, changed))
                self._needing_attention |= {
                    session.id for session in present if view(session).needs_attention
                }
                for session in fleet.sessions.values():
                    if session.viewers:
                        self.update(session)
                changed = await changes.take()

    def update(self, session: LiveSession) -> None:
        others = len(self._needing_attention - {session.id})
        shown, host = view(session), self.hosts.get(session.id)
        shown = replace(shown, name=f"{host[:64]}:{shown.name}") if host else shown
        session.console.viewer_group.set_status(
            bar_segments(shown, others, session.config.keybindings.bound())
        )

    def _forget(self, session_id: str) -> None:
        self.hosts.pop(session_id, None)
