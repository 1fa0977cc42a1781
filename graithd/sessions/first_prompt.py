"""Types a fork's first prompt, for an agent that ignores a prompt on its command line when it resumes."""

import asyncio

from graithd.sessions.send_keys import type_text, wake_depth
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from protocol.errors import GraithError
from protocol.messages.terminal import TypeText


async def type_first_prompt(fleet: Fleet, session: LiveSession) -> None:
    """Type a fork's first prompt, `Record.prompt_to_type`, and clear that field even if typing fails.

    If the agent has not started, the prompt is left for `type_waiting_prompts`.
    """
    record = session.record
    if not (record.prompt_to_type and session.launch):
        return
    try:
        await type_text(
            session, TypeText(session.id, record.prompt_to_type), wake_depth(fleet, record.parent_id)
        )
    except GraithError as error:
        await _drop_prompt(session)
        cause = f"{record.name} has started, but has not had its prompt ({error.message})"
        raise GraithError("not_submitted", cause, error.hint) from None
    await _drop_prompt(session)


async def type_waiting_prompts(fleet: Fleet) -> None:
    """Type the prompt of each fork whose agent starts after `gr fork` has ended, as after a restart."""

    async def serve(session: LiveSession) -> None:
        try:
            await type_first_prompt(fleet, session)
        except GraithError as error:
            if session.is_stored:
                session.emit("undelivered", f"needs its prompt again: {error.message}")
        finally:
            session.is_typing_first_prompt = False

    with fleet.registry.subscribe() as changes:
        async with asyncio.TaskGroup() as tasks:
            due = {session.id for session in fleet.running()}
            while True:
                for session in filter(None, map(fleet.sessions.get, due)):
                    if (
                        session.launch
                        and session.record.prompt_to_type
                        and not session.is_typing_first_prompt
                    ):
                        session.is_typing_first_prompt = True
                        tasks.create_task(serve(session))
                due = await changes.take()


async def _drop_prompt(session: LiveSession) -> None:
    if session.is_stored:
        await session.observe(prompt_to_type="")
