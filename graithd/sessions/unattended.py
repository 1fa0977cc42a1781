"""Decides whether a session may run with its agent's own permission prompts off."""

from graithd.agents.catalog import adapter_for
from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.level import level_of
from graithd.state.records import Record
from graithd.state.services import Notify, Services
from protocol.errors import GraithError
from protocol.messages import Notice


def is_unattended_by_config(services: Services, agent: str, caller: str | None, notify: Notify) -> bool:
    """Whether the config turns a new session's permission prompts off.

    It does not if the session `caller`, which starts the new one, has its own prompts on.
    """
    settings = services.settings.for_sandbox().agents.get(agent)
    if not (settings and settings.unattended):
        return False
    if caller and not services.registry.records[caller].unattended:
        notify(Notice(f"{agent} keeps its permission prompts, since this session is not unattended", "info"))
        return False
    return True


def check_unattended(services: Services, record: Record, caller: str | None = None) -> None:
    """Refuse to launch a session with its permission prompts off, unless it has a `full` sandbox.

    Its agent must also have a flag for that, and a session whose own prompts are on cannot start one.
    """
    if not record.unattended:
        return
    if caller and not record.launch and not services.registry.records[caller].unattended:
        cause = "a session that is not unattended cannot start one that is"
        raise GraithError("forbidden", cause, "only the person can start it")
    adapter = adapter_for(record.agent, services.settings.config.agents[record.agent])
    if not (adapter and adapter.unattended_args):
        cause = f"{record.agent} cannot be unattended, since graith knows no flag that turns its prompts off"
        hint = f"put its flag in agents.{record.agent}.args, where it applies with any sandbox or none"
        raise GraithError("invalid", cause, hint)
    if not record.sandbox:
        cause = f"{record.name} cannot be unattended with no sandbox"
        raise sandbox_error(cause, "remove what turns it off with `gr config edit`")
    if shortfalls := level_of(record.sandbox).shortfalls:
        cause = f"{record.name} cannot be unattended in a partial sandbox ({shortfalls[0].reason})"
        raise sandbox_error(cause, shortfalls[0].remedy)
