"""Remembers which sessions were attached to, which attaches are nested, and the last terminal's colours."""

from graithd.state.registry import Registry
from protocol.messages.sessions import Colors


class ViewerHistory:
    def __init__(self, registry: Registry) -> None:
        # The colours that a terminal last reported. A new launch gets these.
        self.colors: Colors | None = None
        self._registry = registry
        self._recent: list[str] = []  # The sessions that were attached to, the latest first.
        # Each pair is a session, and another that it has attached to.
        self._nested: list[tuple[str, str]] = []
        registry.on_remove.append(self._forget)

    def note_attach(self, session_id: str) -> str | None:
        """Note an attach, and return the id of the session that was attached to before this one."""
        live = {record.id for record in self._registry.undeleted()} - {session_id}
        earlier = [each for each in self._recent if each in live]
        self._recent = [session_id, *earlier]
        return next(iter(earlier), None)

    def add_nested(self, outer: str, inner: str) -> None:
        self._nested.append((outer, inner))

    def remove_nested(self, outer: str, inner: str) -> None:
        if (outer, inner) in self._nested:  # A purge of either has removed it already.
            self._nested.remove((outer, inner))

    def shows(self, outer: str, inner: str | None) -> bool:
        """Whether the session `outer` is `inner`, or shows its screen through a nested `gr attach`."""
        return outer == inner or any(
            self.shows(shown, inner) for each, shown in self._nested if each == outer
        )

    def _forget(self, session_id: str) -> None:
        self._recent = [each for each in self._recent if each != session_id]
        self._nested = [pair for pair in self._nested if session_id not in pair]
