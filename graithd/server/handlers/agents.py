"""Handles the requests about agents: hooks, approvals, interrupts, budgets, status and events."""

from graithd.agents.launch import installed_agents
from graithd.server.authority import ANYONE, FAMILY, PERSON, SESSIONS, UNSANDBOXED
from graithd.server.routing import Call, handles
from graithd.sessions import approve, hooks
from graithd.sessions.create import check_budget
from graithd.state.session_view import view
from graithd.structs import replace
from protocol.messages import Done, Notice
from protocol.messages import agents as wire
from protocol.messages.hooks import Hook, HookReply
from protocol.messages.sessions import Session


@handles(Hook, SESSIONS, waits=True)
async def hook(call: Call, request: Hook) -> HookReply:
    assert call.caller
    return await hooks.on_hook(
        call.fleet.sessions[call.caller], request, lambda: call.peer.send(Notice("", "progress"))
    )


@handles(wire.ListApprovals, UNSANDBOXED)
async def list_approvals(call: Call, request: wire.ListApprovals) -> wire.Approvals:
    return wire.Approvals(approve.waiting(call.fleet))


@handles(wire.Decide, PERSON)
async def decide(call: Call, request: wire.Decide) -> wire.Approval:
    return approve.decide(call.fleet, request, call.peer.send)


@handles(wire.ListAgents, ANYONE)
async def list_agents(call: Call, request: wire.ListAgents) -> wire.AgentNames:
    return wire.AgentNames(installed_agents(call.fleet.settings.config, request.environment.decoded()))


@handles(wire.Interrupt, FAMILY)
async def interrupt(call: Call, request: wire.Interrupt) -> Session:
    session = call.fleet.find(request.session)
    if not session.record.asleep:
        await session.input.interrupt(by_session=bool(call.caller))
    return view(session)


@handles(wire.SetBudget, PERSON)
async def set_budget(call: Call, request: wire.SetBudget) -> Session:
    session = call.fleet.find(request.session)
    check_budget(call.fleet, session.record.agent, request.dollars)
    await session.update(budget=request.dollars)
    return view(session)


@handles(wire.Explain, FAMILY, through_pipes=True)
async def explain(call: Call, request: wire.Explain) -> wire.Explanation:
    session = call.fleet.find(request.session)
    monitor = session.monitor
    empty = monitor.at_empty_prompt
    tells_state = monitor.tells_state or session.record.asleep
    return wire.Explanation(*monitor.signals(), empty, session.record.agent_session_id, tells_state)


# A sandboxed session gets only its own events and its descendants'.
@handles(wire.WatchEvents, ANYONE, waits=True)
async def watch_events(call: Call, request: wire.WatchEvents) -> Done:
    registry = call.fleet.registry
    sandboxed_id = call.caller if call.caller and registry.records[call.caller].sandbox else None
    with call.fleet.event_log.subscribe(request.recent) as backlog:
        while True:
            event = await backlog.take()
            if sandboxed_id and event.session_id not in {
                sandboxed_id,
                *(r.id for r in registry.descendants(sandboxed_id)),
            }:
                continue
            # The preview may be of a message in another session's inbox.
            if call.caller and "preview" in event.data:
                event = replace(event, data=event.data | {"preview": None})
            call.peer.send(event)
            await call.peer.drain()
