"""Handles the requests of `gr sandbox` and `gr shell`."""

import os

from graithd.flows import sandbox_allow, sandbox_explain
from graithd.server.authority import ANYONE, PERSON, UNSANDBOXED
from graithd.server.routing import Call, handles
from graithd.state.environment import agent_variables, tree_variables
from protocol.environment import without_markers
from protocol.errors import GraithError
from protocol.messages import Done
from protocol.messages import sandbox as wire


@handles(wire.AskSandbox, ANYONE, through_pipes=True)
async def ask(call: Call, request: wire.AskSandbox) -> wire.Verdict:
    if call.caller and (own := call.fleet.registry.records[call.caller]).sandbox:
        return sandbox_explain.ask_from_inside(call.fleet, own, request)
    if call.peer.piped:
        raise GraithError("forbidden", "this sandbox is the agent's own, so graith cannot explain it")
    call.warn_of_stale_config()
    return await sandbox_explain.ask(call.fleet, request, call.peer.send)


@handles(wire.Allow, PERSON)
async def allow(call: Call, request: wire.Allow) -> wire.ScopedAllowance:
    return await sandbox_allow.allow(call.fleet, request, call.peer.send)


@handles(wire.Revoke, PERSON)
async def revoke(call: Call, request: wire.Revoke) -> wire.Allowances:
    return wire.Allowances(await sandbox_allow.revoke(call.fleet, request, call.peer.send))


@handles(wire.ApplyAllowances, PERSON)
async def apply_allowances(call: Call, request: wire.ApplyAllowances) -> wire.AppliedAllowances:
    return await sandbox_allow.apply(call.fleet, request, call.peer.send)


@handles(wire.ListAllowances, UNSANDBOXED)
async def list_allowances(call: Call, request: wire.ListAllowances) -> wire.Allowances:
    return await sandbox_allow.listing(call.fleet, request.session)


@handles(wire.GetProfile, UNSANDBOXED)
async def get_profile(call: Call, request: wire.GetProfile) -> wire.Profile:
    call.warn_of_stale_config()
    return wire.Profile(await sandbox_explain.profile(call.fleet, request, call.peer.send))


@handles(wire.GetShell, UNSANDBOXED)
async def get_shell(call: Call, request: wire.GetShell) -> wire.ShellCommand:
    session = call.fleet.find(request.session)
    record = session.record
    paths, inherited, tree = call.fleet.paths, request.environment.decoded(), record.workspace.path
    shell = inherited.get("SHELL") or "/bin/sh"
    if record.sandbox:
        sandbox = session.sandbox
        env = sandbox.variables(agent_variables(paths, record, inherited, ""))
        env = {name: value for name, value in env.items() if not name.startswith("GRAITH_")}
        env |= {"GRAITH_WORKTREE": tree, "PWD": tree, "HISTFILE": str(sandbox.home / "history")}
        argv = [*sandbox.command(sandbox.policy(env, shell), env), shell]
    else:
        env = tree_variables(paths, record, without_markers(inherited)) | {
            "GRAITH_WORKTREE": tree,
            "PWD": tree,
        }
        # This shell is still in the person's multiplexer.
        env |= {name: inherited[name] for name in ("TMUX", "TMUX_PANE", "TERM_PROGRAM") if name in inherited}
        argv = [shell]
    return wire.ShellCommand(argv, {os.fsencode(name): os.fsencode(value) for name, value in env.items()})


@handles(wire.GetSandboxOffer, PERSON)
async def get_offer(call: Call, request: wire.GetSandboxOffer) -> wire.SandboxOffer:
    return wire.SandboxOffer(None)


@handles(wire.AnswerSandboxOffer, PERSON)
async def answer_offer(call: Call, request: wire.AnswerSandboxOffer) -> Done:
    return Done()
