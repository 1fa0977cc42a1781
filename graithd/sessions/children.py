"""Limits how many sessions a session can start, and has them stay within its budget."""

from graithd.agents.catalog import adapter_for
from graithd.agents.launch import is_shell
from graithd.sessions.send_keys import check_within_budget
from graithd.state.fleet import Fleet
from protocol.errors import GraithError


def check_may_start_child(fleet: Fleet, parent_id: str | None, agent_name: str) -> None:
    """Refuse to let a session start another beyond `max_children`, or in a way that would escape a budget.

    Nothing may be awaited between this and `fleet.creations.track` for the child, or parallel requests would
    all pass.
    """
    if not (parent := fleet.sessions.get(parent_id or "")):
        return
    check_within_budget(parent)
    lineage, agent = parent.lineage, fleet.settings.config.agents.get(agent_name)
    payer = next((each for each in lineage if each.record.budget), None)
    if payer and agent and not (adapter_for(agent_name, agent) or is_shell(agent)):
        cause = f"graith cannot read what {agent_name} spends, so the budget of {payer.name} would not hold"
        raise GraithError("invalid", cause, "choose another agent")
    first, limit = lineage[-1], fleet.settings.config.max_children
    family = {each.id for each in fleet.undeleted() if first in each.lineage}
    starting = {each.session_id for each in fleet.creations if each.caller in family}
    if len((family | starting) - {first.id}) >= limit:
        cause = f"{first.name} and its children have as many sessions as max_children allows ({limit})"
        raise GraithError("too_many_children", cause, "delete one that has finished")
