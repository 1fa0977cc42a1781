"""`gr sandbox allow`, `revoke` and `list`: changes what sandboxes are allowed, and puts that into effect."""

import asyncio
import os
from collections.abc import Iterator
from datetime import UTC, datetime

from graithd.flows.idle_timeout import has_started_processes
from graithd.flows.sandbox_subject import check_allowance, subject_record
from graithd.sandbox.explain import explain_host
from graithd.sandbox.grants import covering_grant, sandbox_error
from graithd.sandbox.kernel import refused_hosts
from graithd.sandbox.settings import SandboxSettings, configured_for_writing, resolve_grants
from graithd.sessions.allowances import allowed_for_writing, current_settings
from graithd.sessions.restart import restart
from graithd.sessions.sandbox_rules import with_sandbox
from graithd.sessions.stop import can_resume
from graithd.state.fleet import Fleet
from graithd.state.live_session import LiveSession
from graithd.state.records import Record
from graithd.state.repo_allowances import read_repo_allowances, write_repo_allowances
from graithd.state.sandbox_files import saved_files
from graithd.state.services import Notify
from graithd.structs import replace
from protocol.config.document import dotted
from protocol.config.schema import SandboxConfig
from protocol.errors import GraithError
from protocol.messages import sandbox as wire
from protocol.paths import tilde


async def allow(fleet: Fleet, request: wire.Allow, notify: Notify) -> wire.ScopedAllowance:
    """Let the sandboxes of a session or a repository use one more path or host, from their next launch.

    The path or host is first checked against each sandbox that would get it. If the request's scope is
    `config`, it is only checked, and `gr` writes it to the config file.
    """
    env, scope = request.environment.decoded(), request.scope
    allowance = _resolved(fleet, request.allowance)
    record = await subject_record(fleet, request.subject, request.environment, notify, even_if_off=True)
    if not record.sandbox:
        raise sandbox_error(f"{record.name} has no sandbox, so it needs no allowance")
    owner = {"session": record.name, "config": wire.CONFIG_KEYS[allowance.kind]}.get(scope) or _repo_of(
        record
    )
    affected = [record]
    if scope != "session":
        affected += [each for each in _sandboxed(fleet) if scope == "config" or _is_in(each, owner)]
    if allowance.kind == "host":
        affected = [_limited_by_hosts(fleet, request, record, affected)]
    for each in affected:
        check_allowance(fleet, _as_configured(fleet, each, env), allowance, env)
    if scope == "session":
        session = fleet.sessions[record.id]
        async with session.locked() as record:
            await session.update(allowances=_with_added(record.allowances, allowance))
    elif scope == "repo":
        repos = read_repo_allowances(fleet.paths)
        write_repo_allowances(fleet.paths, repos | {owner: _with_added(repos.get(owner, []), allowance)})
    return wire.ScopedAllowance(allowance.kind, allowance.alias or allowance.target, scope, owner)


async def revoke(fleet: Fleet, request: wire.Revoke, notify: Notify) -> list[wire.ScopedAllowance]:
    """Take back a path or a host that `gr sandbox allow` stored, and return the entries that were removed.

    `request.scope` limits this to one session or one repository. The config file is not changed.
    """
    repos, removed = read_repo_allowances(fleet.paths), list[wire.ScopedAllowance]()
    sessions, repo_paths = list(fleet.sessions.values()), list(repos)
    if request.scope:
        record = await subject_record(fleet, request.subject, request.environment, notify, even_if_off=True)
        sessions = [fleet.sessions[record.id]] if request.scope == "session" else []
        repo_paths = [_repo_of(record)] if request.scope == "repo" else []
    targets = {request.target, os.path.realpath(request.target)}
    for path in repo_paths:
        if found := [each for each in repos.get(path, []) if each.target in targets]:
            repos[path] = [each for each in repos[path] if each not in found]
            write_repo_allowances(fleet.paths, repos)
            removed += _scoped(found, "repo", path)
    for session in sessions:
        if found := [each for each in session.record.allowances if each.target in targets]:
            async with session.locked(deleted=bool(session.record.deleted_at)) as record:
                await session.update(allowances=[each for each in record.allowances if each not in found])
            removed += _scoped(found, "session", session.name)
    return removed


async def listing(fleet: Fleet, name: str | None) -> wire.Allowances:
    """Return the paths and hosts that sandboxes may use, and the hosts refused, for one session or all."""
    config, only = fleet.settings.for_sandbox(), fleet.registry.find(name) if name else None
    allowed = [*_in_config(config.sandbox)]
    for agent, settings in config.agents.items():
        if not only or only.agent == agent:
            allowed += _in_config(settings.sandbox, dotted("agents", agent) + ".")
    for path, allowances in read_repo_allowances(fleet.paths).items():
        if not only or _is_in(only, path):
            allowed += _scoped(allowances, "repo", path)
    refused, saved = [], list[wire.SandboxFile]()
    for record in [only] if only else _sandboxed(fleet):
        allowed += _scoped(record.allowances, "session", record.name)
        files = await asyncio.to_thread(saved_files, fleet.paths, record)
        saved += (wire.SandboxFile(record.name, each.inside, str(each.path)) for each in files)
        for each in refused_hosts.read_refused(fleet.paths.sandboxes / record.id / refused_hosts.FILE_NAME):
            if record.sandbox and explain_host(record.sandbox, each.host).status == "denied":
                at = datetime.fromtimestamp(each.last_at, UTC)
                refused.append(wire.HostRefusal(record.name, each.host, each.port, each.times, at))
    return wire.Allowances(allowed, refused, saved)


async def apply(fleet: Fleet, request: wire.ApplyAllowances, notify: Notify) -> wire.AppliedAllowances:
    """Restart each session whose sandbox's access to a path or a host has changed, if that loses nothing.

    A session that is asleep only has its new settings stored. The result names the sessions that were
    restarted, and says why each of the others has to wait.
    """
    applied = wire.AppliedAllowances([], {})
    for session in fleet.undeleted():
        try:
            if not _is_outdated(session, request.target):
                continue
            if session.record.asleep:
                await _update_sleeper(session, request, notify)
            elif reason := await _reason_to_wait(session, request.restart):
                applied.waiting[session.name] = reason
            else:
                assert session.environment
                await restart(session, session.environment, False, notify)
                applied.restarted.append(session.name)
        except GraithError as error:
            applied.waiting[session.name] = error.message
    return applied


def _is_outdated(session: LiveSession, target: str) -> bool:
    """Whether a restart would change a running or sleeping session's access to the path or host `target`."""
    record = session.record
    if not record.sandbox or (record.status not in ("running", "creating") and not record.asleep):
        return False
    if record.agent not in session.config.agents:
        raise GraithError("unknown_agent", f"the config no longer has the agent {record.agent}")
    current = current_settings(session.services, record, session.variables(), lambda _: None)
    targets = {target, os.path.realpath(target)}
    return any(_access(current, target) != _access(record.sandbox, target) for target in targets)


def _access(settings: SandboxSettings, target: str) -> list[set[str]]:
    """Return the read grants, write grants, symlink names and hosts that are, hold or lie below `target`."""
    return [
        {each for each in entries if covering_grant([each], target) or covering_grant([target], each)}
        for entries in (settings.read, settings.write, settings.aliases, settings.domains)
    ]


async def _update_sleeper(session: LiveSession, request: wire.ApplyAllowances, notify: Notify) -> None:
    """Store the current sandbox settings of a session that is asleep, since it wakes with the stored ones."""
    async with session.locked() as record:
        if not record.asleep:
            raise GraithError("running", "it has just woken")
        environment = session.environment or request.environment
        updated = await with_sandbox(session.services, record, environment, None, notify)
        await session.update(sandbox=updated.sandbox)


async def _reason_to_wait(session: LiveSession, may_restart: bool) -> str | None:
    """Return the reason not to restart a session now, or None if a restart would lose nothing."""
    if not may_restart:
        return "you passed --no-restart"
    if not session.launch:
        return "it is still being set up"
    if not can_resume(session):
        return "its agent cannot resume where it was"
    if not session.environment:
        return "its environment was lost when the last daemon ended"
    has_processes = await has_started_processes(
        session
    )  # This is first, since the rest can change meanwhile.
    if session.monitor.dialog_open:
        return "it has a dialog open"
    if session.monitor.status == "active":
        return "it is in the middle of a turn"
    if not session.input.is_free:
        return "it is not at an empty prompt"
    return "a command that it started is still running" if has_processes else None


def _resolved(fleet: Fleet, allowance: wire.Allowance) -> wire.Allowance:
    """Return a requested allowance with its path made real, or its host in lower case.

    Raise an error if the path is missing, or is led elsewhere by a symlink that an agent could have made.
    """
    path, paths = allowance.target, fleet.paths
    if allowance.kind == "host":
        return wire.Allowance("host", path.lower())
    if "\0" in path or not os.path.exists(path):
        hint = "make it first, or allow the folder that is to hold it"
        raise GraithError("not_found", f"{tilde(path)} does not exist", hint)
    writable = [*allowed_for_writing(fleet), *map(os.path.realpath, (paths.data, paths.tmp))]
    writable += configured_for_writing(fleet.settings.for_sandbox())
    (real,), named = resolve_grants("the allowance", [path], writable, lambda _: None), os.path.normpath(path)
    is_alias = named != real and os.path.realpath(named) == real
    return wire.Allowance(allowance.kind, real, named if is_alias else "")


def _limited_by_hosts(fleet: Fleet, request: wire.Allow, record: Record, affected: list[Record]) -> Record:
    """Return the session record against which to check a request to allow a host.

    For a session or a repository, that is the first of `affected` that has a list of hosts, or else `record`.
    For the config, it is `record` with the network settings of `[sandbox]`, and the request is refused if
    only agents' own tables have such a list.
    """
    if request.scope != "config":
        return next((each for each in affected if each.sandbox and each.sandbox.domains), record)
    network = fleet.settings.for_sandbox().sandbox.network
    if not (network and network.allow_domains) and any(r.sandbox and r.sandbox.domains for r in affected):
        cause = "only an agent's own table in the config has a list of hosts"
        raise sandbox_error(cause, "pass --session or --repo")
    assert record.sandbox
    block, domains = (network.block, network.allow_domains) if network else (False, [])
    return replace(record, sandbox=replace(record.sandbox, block=block, domains=domains))


def _as_configured(fleet: Fleet, record: Record, env: dict[str, str]) -> Record:
    """Return a session's record with the sandbox settings that its next launch would get.

    The record is returned unchanged if it is of no existing session, or the config no longer has its agent.
    """
    if record.id not in fleet.sessions or record.agent not in fleet.settings.config.agents:
        return record
    return replace(record, sandbox=current_settings(fleet, record, env, lambda _: None))


def _with_added(allowances: list[wire.Allowance], new: wire.Allowance) -> list[wire.Allowance]:
    """Return `allowances` plus `new`. If `new` allows writing, drop those for reading within its path."""
    if new in allowances:
        return allowances
    writable = [new.target] if new.kind == "write" else []
    return [*(a for a in allowances if a.kind != "read" or not covering_grant(writable, a.target)), new]


def _in_config(table: SandboxConfig, prefix: str = "") -> Iterator[wire.ScopedAllowance]:
    hosts = table.network.allow_domains if table.network else []
    lists: dict[wire.AllowanceKind, list[str]] = {
        "read": table.read_dirs,
        "write": table.write_dirs,
        "host": hosts,
    }
    for kind, targets in lists.items():
        yield from (
            wire.ScopedAllowance(kind, each, "config", prefix + wire.CONFIG_KEYS[kind]) for each in targets
        )


def _scoped(
    allowances: list[wire.Allowance], scope: wire.AllowanceScope, owner: str
) -> list[wire.ScopedAllowance]:
    return [wire.ScopedAllowance(each.kind, each.target, scope, owner) for each in allowances]


def _sandboxed(fleet: Fleet) -> list[Record]:
    return [record for record in fleet.registry.undeleted() if record.sandbox]


def _is_in(record: Record, repo_path: str) -> bool:
    return bool(record.workspace.repo and record.workspace.repo.path == repo_path)


def _repo_of(record: Record) -> str:
    if not record.workspace.repo:
        raise GraithError("invalid", "--repo needs a repository, and you are not in one", "go to it first")
    return record.workspace.repo.path
