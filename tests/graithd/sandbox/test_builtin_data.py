"""The limits on what a sandboxed built-in agent can do to the person's data, and what a purge keeps."""

from datetime import date, timedelta
from types import SimpleNamespace

import pytest

from graithd.state import builtin_data
from graithd.state.builtin_data import BuiltinData, keep_conversations
from protocol.config.defaults import BUILTIN
from protocol.config.schema import AgentConfig
from protocol.environment import AGENT_HOME
from protocol.errors import GraithError
from protocol.messages.builtin import DailyCharge


@pytest.fixture
def session(tmp_path):
    workspace = SimpleNamespace(repo=None, cwd=tmp_path)
    return SimpleNamespace(
        id="a",
        record=SimpleNamespace(name="a", agent="builtin", sandbox=True, workspace=workspace),
        config=SimpleNamespace(
            agents={"builtin": AgentConfig(command=BUILTIN), "sh": AgentConfig(command="sh")}
        ),
        sandbox=SimpleNamespace(home=tmp_path / "home"),
        variables=lambda: {AGENT_HOME: str(tmp_path / "data")},
    )


def test_only_todays_budget_can_be_spent(session):
    data, charges = BuiltinData(session), [DailyCharge("x", "y", dollars=1)]
    assert data.sync_charges(str(date.today()), charges, 0).charges == charges
    with pytest.raises(GraithError, match="only today's"):
        data.sync_charges(str(date.today() + timedelta(3)), charges, 0)


def test_memories_are_limited_in_number_and_size(session, tmp_path, monkeypatch):
    monkeypatch.setattr(builtin_data, "MAX_SHARED_MEMORIES", 1)
    data = BuiltinData(session)
    data.change("memory/a.md", None, "first")
    data.change("memory/a.md", "first", "x" * 100_000)
    with pytest.raises(GraithError, match="memories already"):
        data.change("memory/b.md", None, "second")
    assert [path.stat().st_size for path in tmp_path.rglob("*.md")] == [builtin_data.MAX_MEMORY_CHARS]


def test_a_purge_keeps_only_the_built_in_agents_conversations_and_never_fails(session, tmp_path):
    own = tmp_path / "home/agent"
    for name in "conversations", "checkpoints":
        (own / name).mkdir(parents=True)
        (own / name / "a.jsonl").touch()
    for folder in own / "checkpoints", own:
        folder.chmod(0o500)
    (tmp_path / "data").touch()  # No folder can be made there, as on a full disk.
    keep_conversations(session)
    (tmp_path / "data").unlink()
    for session.record.agent, kept in ("sh", []), ("builtin", ["conversations"]):
        keep_conversations(session)
        assert [path.parent.name for path in tmp_path.glob("data/**/a.jsonl")] == kept
