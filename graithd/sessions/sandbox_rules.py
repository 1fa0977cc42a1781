"""Chooses a session's sandbox, and limits what a sandboxed session can reach through the daemon."""

import asyncio
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path

from graithd.sandbox.backends import check_enforceable
from graithd.sandbox.grants import covering_grant, sandbox_error
from graithd.sessions.allowances import current_settings
from graithd.sessions.child_keys import login_beyond
from graithd.sessions.sandbox_obstacles import find_obstacle, login_obstacle
from graithd.sessions.unattended import check_unattended
from graithd.state.fleet import Fleet
from graithd.state.records import Record
from graithd.state.sandbox_checkout import sandboxed_workspace
from graithd.state.services import Notify, Services
from graithd.state.session_context import SessionContext
from graithd.state.session_view import why_unsandboxed
from graithd.state.tmp_folders import tmp_folder
from graithd.structs import replace
from graithd.workspaces.trash.base import TRASH_SUFFIX
from protocol.config.sandbox_mode import check_limits_hold, limit_on, sandbox_mode
from protocol.errors import GraithError
from protocol.messages import Message, Notice
from protocol.messages.sessions import Create, Environment, Fork, Rename
from protocol.messages.terminal import Attach

_APPROVAL_ID = re.compile(r"[0-9a-f]{8}")


async def with_sandbox(
    services: Services,
    record: Record,
    environment: Environment,
    caller: str | None,
    notify: Notify,
    source: Record | None = None,
) -> Record:
    """Return a session's record with the sandbox settings that it would get now. Nothing is stored.

    Raise an error if they cannot be enforced, or allow more than the sandbox of the session `caller`.
    `source` is the session that a new one is forked from.
    """
    env = environment.decoded()

    def warn(text: str) -> None:
        notify(Notice(text))

    calling = services.registry.records[caller] if caller else None
    if record.id in services.registry.records:
        record = await _as_it_was(services, record, env, warn)
    else:
        is_needed = record.unattended or any(each and each.sandbox for each in (calling, source))
        record = await _as_configured(services, record, env, warn, is_needed)
    check_unattended(services, record, caller)
    if calling and calling.sandbox:
        excess = record.sandbox.excess_over(calling.sandbox) if record.sandbox else "no sandbox"
        _refuse_excess(record, excess or login_beyond(services, record, calling, env))
    if record.sandbox:
        SessionContext(services, record).sandbox.check()
    elif _shares_sandboxed_folder(services, record):
        raise sandbox_error(
            f"{record.agent} has no sandbox, so it cannot work among a sandboxed agent's files"
        )
    return record


async def _as_it_was(
    services: Services, record: Record, env: dict[str, str], warn: Callable[[str], None]
) -> Record:
    """Return a stored session's record with its sandbox's current settings. It neither gains nor loses one.

    The daemon runs git unconfined in a folder that was made with no sandbox, so no sandboxed agent may write
    there. A folder that one has written may hold anything, so no agent may run there unconfined.
    """
    config = services.settings.for_sandbox()
    mode, fork = sandbox_mode(config, record.agent), f"`gr fork {shlex.quote(record.name)} NAME`"
    if not record.sandbox:
        if limit := limit_on(config, record.agent):
            warn(f"{limit} does not hold for {record.name}, which has no sandbox; {fork} gives it one")
        elif mode in ("required", "default"):
            warn(f"{record.name} has no sandbox, since {why_unsandboxed(config, record)}")
        return record
    if mode == "off":
        warn(f"{record.name} keeps the sandbox that it was created in; {fork} goes on without one")
    settings = current_settings(services, record, env, warn)
    await check_enforceable(settings, warn)
    return replace(record, sandbox=settings, workspace=sandboxed_workspace(services.paths, record, settings))


async def _as_configured(
    services: Services, record: Record, env: dict[str, str], warn: Callable[[str], None], is_needed: bool
) -> Record:
    """Return a new session's record with its sandbox, or with the reason why it cannot have one.

    With `is_needed`, only a config that turns the sandbox off leaves the session without one.
    """
    config = services.settings.for_sandbox()
    mode = sandbox_mode(config, record.agent)
    check_limits_hold(config, record.agent)
    is_needed = is_needed or mode == "required" or _shares_sandboxed_folder(services, record)
    if mode == "off" or (mode == "exempt" and not is_needed):
        return record
    settings = current_settings(services, record, env, warn)
    obstacle = await find_obstacle(services, record, settings, is_needed, warn)
    if obstacle and is_needed:
        raise sandbox_error(*obstacle)
    if not obstacle and (login := login_obstacle(config, record.agent, env, record.model or "")):
        if is_needed:
            warn(f"{record.name} may not be logged in, since {login}")
        else:
            obstacle = login
    if not obstacle:
        workspace = sandboxed_workspace(services.paths, record, settings)
        return replace(record, sandbox=settings, workspace=workspace)
    # A grant that would be refused is a fault of the config, which an obstacle must not hide.
    services.protected_paths.check(settings, [], has_mounts=True)
    warn(f"{record.name} has no sandbox, since {obstacle}")
    return replace(record, sandbox_obstacle=str(obstacle))


def _shares_sandboxed_folder(services: Services, record: Record) -> bool:
    workspace = record.workspace
    return workspace.kind == "shared" and any(
        each.sandbox and each.workspace.is_managed for each in _sessions_holding(services, workspace.path)
    )


def _refuse_excess(record: Record, excess: str | None) -> None:
    if excess:
        cause = f"{record.name} would have more than this session's sandbox allows ({excess})"
        hint = "only the person can start it, or restart this session if they have widened its sandbox"
        raise GraithError("forbidden", cause, hint)


def _sessions_holding(services: Services, folder: str) -> list[Record]:
    """Return the undeleted sessions whose own folder is `folder` or contains it."""
    return [
        each
        for each in services.registry.undeleted()
        if covering_grant([os.path.realpath(each.workspace.path)], folder)
    ]


def _written_by_sandboxes(fleet: Fleet) -> list[str]:
    """Return the folders that can hold files of sandboxed agents, apart from those that sessions work in."""
    paths, records = fleet.paths, [each for each in fleet.registry.records.values() if each.sandbox]
    folders = [paths.sandboxes, paths.trash, *(tmp_folder(paths, record) for record in records)]
    folders += [Path(record.workspace.path + TRASH_SUFFIX) for record in records]
    return [os.path.realpath(folder) for folder in folders]


def sanitize_request(fleet: Fleet, caller: str, request: Message) -> None:
    """Replace or refuse the parts of a sandboxed session's request that it must not choose."""
    if isinstance(request, Attach):
        request.ssh_auth_sock = None
    # A session that is named like an approval would get the answer that the person meant for the approval.
    if isinstance(request, Create | Fork | Rename) and _APPROVAL_ID.fullmatch(request.name):
        cause = f"a sandboxed session cannot choose the name {request.name!r}, which looks like an id"
        raise GraithError("invalid_name", cause, "add a word to it")
    if getattr(request, "environment", None):
        if not (environment := fleet.environments.get(caller)):
            raise GraithError("no_environment", "this session's environment is lost", "it needs a restart")
        setattr(request, "environment", environment)  # noqa: B010


async def resolve_repository(fleet: Fleet, request: Create, caller: str | None) -> str | None:
    """Check the folder that a `Create` request names, and change a private clone there to its repository.

    Git obeys the config of the repository that it runs in, so it must not run unconfined in a clone. If this
    changes `request.repo` to the top of a repository, it returns the subfolder that was meant. A base of
    `HEAD` is changed to the clone's branch.
    """
    calling = fleet.registry.records[caller] if caller else None
    own = calling.workspace if calling and calling.sandbox else None
    if own and request.in_place:
        raise GraithError("forbidden", "a sandboxed session cannot use --in-place")
    if own and (request.branch is not None or request.pull_request):
        raise GraithError("forbidden", "a sandboxed session cannot use --branch or --pr")
    if request.repo is None:
        return None
    folder, subfolder = os.path.realpath(request.repo), None
    owner = next((r for r in _sessions_holding(fleet, folder) if r.sandbox and r.workspace.is_managed), None)
    if owner and owner.workspace.repo and not request.in_place:
        # This syncs the clone's branch, so that it can be a base.
        await fleet.sessions[owner.id].git_status.check()
        subfolder = os.path.relpath(folder, os.path.realpath(owner.workspace.path))
        request.repo = folder = owner.workspace.repo.path
        request.base = owner.workspace.branch if request.base == "HEAD" else request.base
    elif owner or covering_grant(_written_by_sandboxes(fleet), folder):
        raise sandbox_error(
            "git cannot be run unconfined in a sandbox's folder",
            "name a repository with -C, or use --no-repo",
        )
    if own:
        if not (own.repo and covering_grant([own.repo.path, own.path], folder)):
            raise GraithError("forbidden", "a sandboxed session can use only its own repository")
        top = own.path if covering_grant([own.path], folder) else own.repo.path
        subfolder = subfolder or os.path.relpath(folder, os.path.realpath(top))
        request.repo = own.repo.path
    return "" if subfolder == "." else subfolder


async def copy_in_sandbox(session: SessionContext, source: Path, target: Path, readable: Path) -> None:
    """Copy `source` to `target` inside a sandbox, so that no link in it can lead outside `readable`."""
    sandbox, env = session.sandbox, {"PATH": os.defpath}
    target.mkdir(parents=True, exist_ok=True)
    sandbox.folder.mkdir(parents=True, exist_ok=True)
    argv = sandbox.command(sandbox.helper_policy(env, [str(readable)], [str(target)]), env)
    what = f"{source}/." if source.is_dir() else source
    nowhere, pipe = asyncio.subprocess.DEVNULL, asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *argv, "cp", "-Rp", what, target, env=env, stdin=nowhere, stderr=pipe
    )
    if (errors := (await process.communicate())[1]) and process.returncode:
        raise GraithError("io", f"could not copy {source} ({errors.decode(errors='replace').strip()[-200:]})")
