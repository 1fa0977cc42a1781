"""`gr sandbox`: explains the sandbox policy of a session, or of one that would be created."""

import contextlib
import tempfile
from pathlib import Path
from typing import Literal, cast

from graithd.agents.launch import check_launch, default_agent
from graithd.sandbox import explain, nono_cli, safehouse
from graithd.sandbox.backends import check_enforceable
from graithd.sandbox.grants import sandbox_error
from graithd.sandbox.policy import SandboxPolicy
from graithd.sandbox.settings import sandbox_settings_for
from graithd.sessions.command_line import launch_context, sandboxed_launch_context
from graithd.sessions.create import new_worktree
from graithd.sessions.sandbox_rules import resolve_repository
from graithd.state.environment import agent_variables, session_git
from graithd.state.fleet import Fleet
from graithd.state.records import Record, now
from graithd.state.services import Notify
from graithd.state.session_context import SessionContext
from graithd.structs import replace
from graithd.workspaces.git import repository
from graithd.workspaces.workspace import Workspace
from protocol.config.schema import AgentConfig
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sandbox import AskSandbox, GetProfile, Verdict
from protocol.messages.sessions import Create

_PLACEHOLDER_NAME = "NEW-SESSION"


async def ask(fleet: Fleet, request: AskSandbox, notify: Notify) -> Verdict:
    """Return whether the sandbox would allow access to the path or host in the request, and why."""
    record = await _record_for(fleet, request, None, notify)
    if not (settings := record.sandbox):
        return Verdict("allowed", "not_sandboxed")
    if settings.backend != "nono":
        raise sandbox_error(
            f"{settings.backend} cannot be asked what it allows",
            "`gr sandbox profile` shows what it is given",
        )
    await check_enforceable(settings, lambda text: notify(Notice(text)))
    policy, env, _ = _policy(fleet, record, request)
    if settings.command:
        on_path = ["--path", request.path, "--op", request.op] if request.path else []
        with tempfile.TemporaryDirectory() as folder:
            question = on_path or ["--host", request.host, "--port", str(request.port)]
            return await nono_cli.ask_why(policy, env, Path(folder), question)
    if request.path:
        return explain.explain_path(policy, fleet.protected_paths, request.path, request.op)
    return explain.explain_host(settings, request.host)


async def profile(fleet: Fleet, request: GetProfile, notify: Notify) -> object:
    """Return what the backend would be given: a profile for nono, or a command line for safehouse."""
    record = await _record_for(fleet, request, request.backend, notify)
    if not (settings := record.sandbox):
        raise sandbox_error(
            "no sandbox would be applied", "pass --backend to see one, or set sandbox.enabled"
        )
    policy, env, program = _policy(fleet, record, request)
    if settings.backend == "nono":
        return nono_cli.profile(policy, env)
    safehouse.check_settings(settings)
    return [
        *safehouse.command(policy, env, fleet.paths.sandboxes / _PLACEHOLDER_NAME),
        *filter(None, [program]),
    ]


async def _record_for(
    fleet: Fleet, request: AskSandbox | GetProfile, backend: str | None, notify: Notify
) -> Record:
    """Return the record of the named session, or an unstored one like that which `gr new` would make."""
    subject, env = request.subject, request.environment.decoded()
    if subject.session:
        return fleet.registry.find(subject.session)
    config = fleet.settings.for_sandbox()
    agent = subject.agent or default_agent(config, env)[0]
    if agent not in config.agents:
        check_launch(config, agent, "", "", env)
    agent_sandbox = config.agents[agent].sandbox
    if backend:
        command = agent_sandbox.command if backend == agent_sandbox.backend else ""
        agent_sandbox = replace(
            agent_sandbox,
            enabled=True,
            disabled=False,
            backend=cast(Literal["nono", "safehouse"], backend),
            command=command,
        )
    settings = sandbox_settings_for(config, agent_sandbox, env, lambda text: notify(Notice(text)))
    workspace = Workspace("scratch", str(fleet.paths.scratch / _PLACEHOLDER_NAME))
    with contextlib.suppress(GraithError):
        create = Create(name=_PLACEHOLDER_NAME, environment=request.environment, repo=subject.cwd)
        await resolve_repository(fleet, create, None)
        repo = await repository.discover(session_git(_PLACEHOLDER_NAME, env), str(create.repo))
        workspace = await new_worktree(
            fleet, session_git(_PLACEHOLDER_NAME, env), repo, _PLACEHOLDER_NAME, _PLACEHOLDER_NAME
        )
    record = Record(
        id=_PLACEHOLDER_NAME,
        name=_PLACEHOLDER_NAME,
        agent=agent,
        agent_session_id="",
        workspace=workspace,
        created_at=now(),
    )
    return replace(record, sandbox=settings)


def _policy(
    fleet: Fleet, record: Record, request: AskSandbox | GetProfile
) -> tuple[SandboxPolicy, dict[str, str], str]:
    """Return the sandbox policy, environment variables and program that the agent would start with."""
    config = fleet.settings.config
    agent = config.agents.get(record.agent, AgentConfig())
    inherited = (fleet.environments.get(record.id) or request.environment).decoded()
    program = agent.command
    with contextlib.suppress(GraithError):  # An agent can be asked about without being installed.
        program = check_launch(config, record.agent, "", "", inherited)
    context = SessionContext(fleet, record)
    context.sandbox.check()
    env = agent_variables(fleet.paths, record, inherited, "") | agent.env
    _, policy, launch = sandboxed_launch_context(
        context, launch_context(record, env, program if program[:1] == "/" else ""), agent
    )
    return policy, launch.env, program
