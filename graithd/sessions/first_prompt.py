"""Types a fork's first prompt, for an agent that drops one from its command line when it resumes."""

import asyncio

from graithd.sessions.send_keys import type_text
from graithd.state.fleet import Fleet
from protocol.errors import GraithError
from protocol.messages.terminal import TypeText


async def type_first_prompt(fleet: Fleet, session_id: str) -> None:
    """Type the stored prompt once. While the agent has not started, it stays for `type_waiting_prompts`."""
    record = fleet.registry.records.get(session_id)
    if not (record and record.prompt_to_type and session_id in fleet.launches):
        return
    try:
        await type_text(fleet, record, TypeText(session_id, record.prompt_to_type), record.parent_id)
    except GraithError as error:
        await _drop(fleet, session_id)
        cause = f"{record.name} has started, but has not had its prompt ({error.message})"
        raise GraithError("not_submitted", cause, error.hint) from None
    await _drop(fleet, session_id)


async def type_waiting_prompts(fleet: Fleet) -> None:
    """Serve the forks whose agent starts after `gr fork` has gone, as it does after a restart."""

    async def serve(session_id: str) -> None:
        try:
            await type_first_prompt(fleet, session_id)
        except GraithError as error:
            if session_id in fleet.registry.records:
                fleet.journal.emit(session_id, "undelivered", f"needs its prompt again: {error.message}")
        finally:
            fleet.prompting.discard(session_id)

    with fleet.registry.subscribe() as changes:
        async with asyncio.TaskGroup() as tasks:
            due = set(fleet.launches)
            while True:
                for session_id in (due & fleet.launches.keys()) - fleet.prompting:
                    if fleet.registry.records[session_id].prompt_to_type:
                        fleet.prompting.add(session_id)
                        tasks.create_task(serve(session_id))
                due = await changes.take()


async def _drop(fleet: Fleet, session_id: str) -> None:
    if session_id in fleet.registry.records:
        await fleet.registry.observe(session_id, prompt_to_type="")
