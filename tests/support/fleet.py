"""A `Fleet` inside the test's own process, with no keeper and no message store."""

from types import SimpleNamespace

from graithd.state.fleet import Fleet
from graithd.state.records import Record, now
from graithd.state.registry import Registry
from graithd.state.settings import Settings
from graithd.workspaces.workspace import Workspace
from protocol.paths import Paths


def fleet_of(folder, *names):
    """Return a fleet of stopped sessions with no repository. Each has its name for an id."""
    registry = Registry(folder / "state.json")
    for name in names:
        fields = {"id": name, "name": name, "agent": "shell", "agent_session_id": name, "status": "stopped"}
        workspace = Workspace("scratch", str(folder / name))
        registry.records[name] = Record(workspace=workspace, created_at=now(), **fields)
    keeper = SimpleNamespace(memos={}, set_memo=lambda key, value: None)
    messages = SimpleNamespace(streams=[])
    return Fleet(Paths(folder), Settings(folder / "config.toml"), registry, keeper, messages, lambda: None)
