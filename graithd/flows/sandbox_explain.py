"""`gr sandbox`: explains the sandbox policy of a session, or of one that would be created."""

import contextlib
import json
import os
import shlex
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from graithd.agents.launch import check_launch
from graithd.flows.sandbox_subject import PLACEHOLDER_NAME, check_allowance, subject_record
from graithd.sandbox import explain, nono_cli, safehouse
from graithd.sandbox.agent_folders import narrow_write_grants
from graithd.sandbox.backends import check_enforceable
from graithd.sandbox.grants import covering_grant, sandbox_error
from graithd.sandbox.obeyed_paths import check_not_obeyed, narrow_bare_repository
from graithd.sandbox.policy import SandboxPolicy
from graithd.sandbox.protected_paths import reaches_code
from graithd.sandbox.settings import SandboxSettings
from graithd.sessions.command_line import launch_context, sandboxed_launch_context
from graithd.state.environment import agent_variables
from graithd.state.fleet import Fleet
from graithd.state.records import Record
from graithd.state.services import Notify
from graithd.state.session_context import SessionContext
from graithd.structs import replace
from protocol.config.schema import AgentConfig
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.sandbox import Allowance, AskSandbox, GetProfile, Verdict

# A sandbox with namespaces has its own of these. Any other needs the feature.
_FEATURE_PATHS = {"/dev/shm": "shm", "/dev/pts": "pty", "/dev/ptmx": "pty"}


async def ask(fleet: Fleet, request: AskSandbox, notify: Notify) -> Verdict:
    """Return whether the sandbox would allow a path or a host, why, and what would allow it."""
    record = await subject_record(fleet, request.subject, request.environment, notify)
    if not (settings := record.sandbox):
        return Verdict("allowed", "not_sandboxed")
    _check_can_be_asked(settings)
    await check_enforceable(settings, lambda text: notify(Notice(text)))
    policy, env, _ = _policy(fleet, record, request)
    path = request.path and os.path.realpath(request.path)
    if settings.command:
        on_path = ["--path", request.path, "--op", request.op] if request.path else []
        with tempfile.TemporaryDirectory() as folder:
            question = on_path or ["--host", request.host, "--port", str(request.port)]
            verdict = await nono_cli.ask_why(policy, env, Path(folder), question)
    else:
        verdict = _explain(fleet, policy, path, request)
    inherited = request.environment.decoded()
    return _with_remedy(
        verdict, record, path, request, lambda each: check_allowance(fleet, record, each, inherited)
    )


def ask_from_inside(fleet: Fleet, record: Record, request: AskSandbox) -> Verdict:
    """Answer `gr sandbox why` for a sandboxed session, which may ask only about its own sandbox.

    No link in the path is followed and no file there is looked at, so the answer is the same whether or not
    the path exists. The `gr sandbox allow` command that it suggests can therefore still be refused.
    """
    subject, settings = request.subject, record.sandbox
    assert settings
    if subject.agent or subject.session not in (None, record.name, record.id):
        raise GraithError("forbidden", "a sandboxed session can ask only about its own sandbox")
    _check_can_be_asked(settings)
    path = request.path and os.path.normpath("/" + request.path.lstrip("/"))
    # Without namespaces, the sandbox's ~ has a path of its own. The agent is asking about the person's.
    if path and covering_grant(
        [own := str(SessionContext(fleet, record).sandbox.private_home.mounted)], path
    ):
        path = os.path.realpath(Path.home()) + path.removeprefix(own)
    verdict = _explain(fleet, _policy(fleet, record, request)[0], path, request)
    check, env = _check_by_name if path else check_allowance, request.environment.decoded()
    return _with_remedy(verdict, record, path, request, lambda each: check(fleet, record, each, env))


def _check_by_name(fleet: Fleet, record: Record, allowance: Allowance, env: dict[str, str]) -> None:
    """Raise an error if a path's name alone shows that `gr sandbox allow` would refuse it.

    The error names no other path, since a sandboxed agent reads it.
    """
    path, repo = allowance.target, record.workspace.repo
    if fleet.protected_paths.exposed_by(path):
        raise sandbox_error("credentials or graith's own files can be kept there")
    if allowance.kind == "write":
        is_git = repo and (covering_grant([path], repo.git_dir) or covering_grant([repo.git_dir], path))
        granted = narrow_bare_repository(path)
        try:
            check_not_obeyed(granted, "the allowance")
            is_obeyed = narrow_write_grants(granted, env) != granted
        except GraithError:
            is_obeyed = True
        if is_git or is_obeyed or reaches_code(path):
            raise sandbox_error("programs outside the sandbox obey what is written there")


def _check_can_be_asked(settings: SandboxSettings) -> None:
    if settings.backend != "nono":
        raise sandbox_error(
            f"{settings.backend} cannot be asked what it allows",
            "`gr sandbox profile` shows what it is given",
        )


def _explain(fleet: Fleet, policy: SandboxPolicy, path: str | None, request: AskSandbox) -> Verdict:
    if not path:
        return explain.explain_host(policy.settings, request.host)
    if covering_grant(_FEATURE_PATHS, path) and policy.namespaces:
        return Verdict("allowed", "private")
    return explain.explain_path(policy, fleet.protected_paths, path, request.op)


def _with_remedy(
    verdict: Verdict,
    record: Record,
    path: str | None,
    request: AskSandbox,
    check: Callable[[Allowance], None],
) -> Verdict:
    """Return a sandbox's verdict with, if it is a denial, the `gr` command that would allow the access.

    If `check` refuses to allow it, the verdict gets that error as its `obstacle` instead.
    """
    if verdict.status == "allowed":
        return verdict
    assert record.sandbox
    if path and covering_grant([os.path.realpath(record.workspace.path)], path):
        return replace(verdict, obstacle="graith keeps this part of the session's folder read-only")
    if path and (device := covering_grant(_FEATURE_PATHS, path)):
        if _FEATURE_PATHS[device] == "pty" and sys.platform == "linux":
            return replace(verdict, obstacle="only a full sandbox has terminals of its own: see `gr doctor`")
        features = json.dumps(list(dict.fromkeys([*record.sandbox.features, _FEATURE_PATHS[device]])))
        return replace(verdict, remedy=shlex.join(["gr", "config", "set", "sandbox.features", features]))
    allowance = Allowance("host", request.host.lower())
    if path:
        allowance = Allowance("read" if request.op == "read" else "write", path)
    try:
        check(allowance)
    except GraithError as error:
        return replace(verdict, obstacle=str(error))
    argv = ["gr", "sandbox", "allow", allowance.target, *(["--write"] if allowance.kind == "write" else [])]
    if record.id != PLACEHOLDER_NAME:
        argv += ["--session", record.name]
    return replace(verdict, remedy=shlex.join(argv))


async def profile(fleet: Fleet, request: GetProfile, notify: Notify) -> object:
    """Return what a session's sandbox backend would be given: a nono profile, or safehouse's command line."""
    record = await subject_record(fleet, request.subject, request.environment, notify, request.backend)
    if not (settings := record.sandbox):
        raise sandbox_error(
            "no sandbox would be applied", "pass --backend to see one, or set sandbox.enabled"
        )
    policy, env, program = _policy(fleet, record, request)
    if settings.backend == "nono":
        return nono_cli.profile(policy, env)
    safehouse.check_settings(settings)
    return [
        *safehouse.command(policy, env, fleet.paths.sandboxes / PLACEHOLDER_NAME),
        *filter(None, [program]),
    ]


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
