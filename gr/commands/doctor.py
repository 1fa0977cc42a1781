import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator

import click
import msgspec

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import CommandOutput, Invocation, pass_invocation
from protocol.config.load import load_config
from protocol.environment import session_token
from protocol.errors import GraithError
from protocol.messages.doctor import Finding
from protocol.paths import Paths
from protocol.text import counted, inert_line

_MARKS = {"ok": ("✓", "green"), "warning": ("!", "yellow"), "failure": ("✗", "red")}


@gr_command("doctor", HelpSection.GRAITH, hosts="run_there")
@click.option("--fix", is_flag=True, help="Fix the problems that can be fixed without losing anything.")
@pass_invocation
def command(invocation: Invocation, fix: bool) -> None:
    """Check the installation, and say how to fix any problems.

    It needs no daemon. The exit code is 1 if a check fails.
    """
    if _is_in_sandbox(invocation.connector.paths):
        raise GraithError("forbidden", "a sandbox cannot see the installation", "run `gr doctor` outside it")
    findings = []
    for finding in _findings(invocation, fix):
        findings.append(finding)
        if not invocation.json:
            click.echo(_line(finding))
    failures, warnings = (sum(each.level == level for each in findings) for level in ("failure", "warning"))
    summary = f"\n{counted(failures, 'failure')}, {counted(warnings, 'warning')}."
    if fixable := sum(each.fixable and not each.fixed for each in findings):
        summary += f" `gr doctor --fix` fixes {fixable}."
    invocation.print(CommandOutput({"ok": not failures, "findings": findings}, summary))
    click.get_current_context().exit(bool(failures))


def _is_in_sandbox(paths: Paths) -> bool:
    """Whether this runs in a session's sandbox, which hides the person's token or refuses to open it."""
    if not (session_token() or "GRAITH_WORKTREE" in os.environ):
        return False
    try:
        paths.token.open().close()
    except OSError:
        return True
    return False


def _findings(invocation: Invocation, fix: bool) -> Iterator[Finding]:
    argv = [
        sys.executable,
        "-P",
        "-E",
        "-m",
        "graithd.doctor",
        f"--config={invocation.connector.config_path}",
    ]
    if fix:
        argv.append("--fix")
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as doctor:
        yield from (msgspec.json.decode(line, type=Finding) for line in doctor.stdout or ())
    if doctor.returncode:
        yield Finding(
            "install", "failure", f"the checks ended with code {doctor.returncode}", "reinstall graith"
        )
    yield _check_model_provider(invocation)
    with contextlib.suppress(GraithError):  # If the config does not load, an earlier check has reported it.
        if load_config(invocation.connector.config_path)[0].hosts:
            from gr.client.hosts.doctor_checks import findings

            yield from findings(invocation.connector)


def _check_model_provider(invocation: Invocation) -> Finding:
    """Check that the built-in agent has a model. API keys are looked for, but never shown or used."""
    from gr.agent.models.choice import ACCOUNTS, choose_model, default_model, provider_names, resolve_provider

    try:
        settings = load_config(invocation.connector.config_path)[0].builtin
    except GraithError:
        return Finding(
            "providers", "warning", "not checked, since the config does not load", "fix that first"
        )
    try:
        accounts = ACCOUNTS.read()
        keyed = [name for name in provider_names(settings) if resolve_provider(name, settings, accounts).key]
        keys = ", ".join(name for name in keyed if name.partition("-")[0] not in keyed or "-" not in name)
        model = choose_model(default_model(settings), settings)
    except (GraithError, OSError) as error:
        cause = f"the built-in agent, if you want it, cannot start: {getattr(error, 'message', error)}"
        return Finding("providers", "warning", cause, "run /provider in `gr agent`, or set a provider's key")
    return Finding(
        "providers", "ok", f"the built-in agent uses {model}; there are keys for: {keys or 'none'}"
    )


def _line(finding: Finding) -> str:
    mark, colour = _MARKS[finding.level]
    message = inert_line(f"fixed: {finding.message}" if finding.fixed else finding.message)
    line = f"{click.style(mark, colour)} {finding.check:10} {message}"
    return line if finding.level == "ok" else f"{line}\n{'':13}→ {inert_line(finding.hint)}"
