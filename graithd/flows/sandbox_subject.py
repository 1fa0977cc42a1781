"""Finds the session that a `gr sandbox` command is about, and checks what its sandbox could be allowed."""

import contextlib
import re
from typing import Literal

from graithd.agents.launch import check_launch, default_agent
from graithd.sandbox.grants import sandbox_error
from graithd.sessions.allowances import current_settings, widened
from graithd.sessions.create import new_worktree
from graithd.sessions.sandbox_rules import resolve_repository, with_sandbox
from graithd.state.environment import session_git
from graithd.state.fleet import Fleet
from graithd.state.records import Record, now
from graithd.state.services import Notify
from graithd.state.session_context import SessionContext
from graithd.structs import replace
from graithd.workspaces.git import repository
from graithd.workspaces.workspace import Workspace
from protocol.config.sandbox_mode import sandbox_mode
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sandbox import CONFIG_KEYS, Allowance, SandboxSubject
from protocol.messages.sessions import Create, Environment

PLACEHOLDER_NAME = "NEW-SESSION"

_HOST = re.compile(r"(\*\.)?\w[\w.-]{0,252}", re.ASCII)


async def subject_record(
    fleet: Fleet,
    subject: SandboxSubject,
    environment: Environment,
    notify: Notify,
    backend: Literal["nono", "safehouse"] | None = None,
    even_if_off: bool = False,
) -> Record:
    """Return the record of the session that a `gr sandbox` command is about.

    If the command names none, make up a record like that which `gr new` would make, and do not store it. With
    `backend` or `even_if_off`, that record has a sandbox even if the config gives it none.
    """
    if subject.session:
        return fleet.registry.find(subject.session)
    config, env = fleet.settings.for_sandbox(), environment.decoded()
    agent = subject.agent or default_agent(config, env)[0]
    if agent not in config.agents:
        check_launch(config, agent, "", "", env)
    own = config.agents[agent].sandbox
    if backend:
        own = replace(own, backend=backend, command=own.command if backend == own.backend else "")
    workspace = Workspace("scratch", str(fleet.paths.scratch / PLACEHOLDER_NAME))
    with contextlib.suppress(GraithError):
        create = Create(name=PLACEHOLDER_NAME, environment=environment, repo=subject.cwd)
        await resolve_repository(fleet, create, None)
        git = session_git(PLACEHOLDER_NAME, env)
        repo = await repository.discover(git, str(create.repo))
        workspace = await new_worktree(fleet, git, repo, PLACEHOLDER_NAME, PLACEHOLDER_NAME)
    record = Record(
        id=PLACEHOLDER_NAME,
        name=PLACEHOLDER_NAME,
        agent=agent,
        agent_session_id="",
        workspace=workspace,
        created_at=now(),
    )
    if not (backend or even_if_off or sandbox_mode(config, agent) == "required"):
        return await with_sandbox(fleet, record, environment, None, notify)
    settings = current_settings(fleet, record, env, lambda text: notify(Notice(text)), own)
    return replace(record, sandbox=settings)


def check_allowance(fleet: Fleet, record: Record, allowance: Allowance, env: dict[str, str]) -> None:
    """Raise an error if a session's sandbox may not be given this path or host, or has every host already.

    A path has to pass the same checks as one in the config.
    """
    settings = record.sandbox
    assert settings
    if allowance.kind != "host":
        try:
            SessionContext(fleet, replace(record, sandbox=widened(settings, allowance, env))).sandbox.check()
        except GraithError as error:
            SessionContext(fleet, record).sandbox.check()  # This raises if the config is at fault.
            cause = error.message.replace(CONFIG_KEYS[allowance.kind], "the allowance", 1)
            raise GraithError(error.code, cause, error.hint) from None
    elif not _HOST.fullmatch(allowance.target):
        hint = "write a host as example.com or *.example.com, with no port, and a path with a / in it"
        raise GraithError("invalid", f"{allowance.target[:80]!r} is not the name of a host", hint)
    elif settings.block:
        hint = "list the hosts in sandbox.network.allow_domains in its place"
        raise sandbox_error("sandbox.network.block refuses every host", hint)
    elif not settings.domains:
        raise sandbox_error("the sandbox can reach every host already, since its network has no limit")
