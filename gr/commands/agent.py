import gc
import os
from pathlib import Path
from typing import Any, get_args

import click
from msgspec.structs import replace

from gr.agent.options import AgentOptions
from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Invocation, pass_invocation
from gr.commands.shared.parameters import TEXT, duration
from gr.completion import candidates
from protocol.config.load import builtin_from_json, load_config
from protocol.config.schema import Config, Effort, PermissionMode
from protocol.environment import AGENT_SETTINGS, WORKER_SPEC
from protocol.messages import Notice
from protocol.paths import current_directory


@gr_command("agent", HelpSection.START, hosts="run_there_in_folder")
@click.argument("prompt_words", type=TEXT, metavar="[PROMPT]", nargs=-1)
@click.option("-p", "--prompt", help="Run this prompt without asking anything, print the answer, and exit.")
@click.option(
    "-m",
    "--model",
    metavar="PROVIDER/MODEL",
    shell_complete=candidates.models,
    help="Use this model, such as anthropic/claude-sonnet-5-5.",
)
@click.option("--effort", type=click.Choice(get_args(Effort)[1:]), help="Set how hard the model reasons.")
@click.option(
    "--permission-mode",
    type=click.Choice(get_args(PermissionMode)),
    help="Choose what may run without asking.",
)
@click.option(
    "--dangerously-skip-permissions", "permission_mode", flag_value="bypassPermissions", hidden=True
)
@click.option(
    "--allowed-tools",
    metavar="RULES",
    multiple=True,
    help="Allow these without asking, such as 'Edit,Bash(npm test *)'.",
)
@click.option(
    "--disallowed-tools", metavar="RULES", multiple=True, help="Refuse these in every permission mode."
)
@click.option(
    "--add-dir", metavar="DIR", type=click.Path(), multiple=True, help="Add this folder to the workspace."
)
@click.option("--system-prompt", help="Use this in place of the built-in system prompt.")
@click.option("--append-system-prompt", help="Add this to the end of the system prompt.")
@click.option("--no-instructions", "--no-claude-md", is_flag=True, help="Read no AGENTS.md or CLAUDE.md.")
@click.option(
    "--agent", "named_agent", metavar="NAME", default="", help="Run as this named agent, such as plan."
)
@click.option(
    "--plugin-dir",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False),
    multiple=True,
    help="Load this plugin.",
)
@click.option("--bare", is_flag=True, help="Load no instructions, skills, plugins, hooks, servers or memory.")
@click.option(
    "--until-done", is_flag=True, help="Keep working until the tasks are done and a check has passed."
)
@click.option("--check", metavar="COMMAND", help="Use this command as the check. It implies --until-done.")
@click.option("--no-auto-compact", is_flag=True, help="Never summarise the conversation automatically.")
@click.option(
    "--budget", metavar="LIMIT", multiple=True, help="Stop at this limit, such as '$5', 200k, 40turns or 30m."
)
@click.option("--max-turns", type=click.IntRange(1), help="Send at most this many requests to the model.")
@click.option(
    "-c", "--continue", "resume_latest", is_flag=True, help="Resume this folder's last conversation."
)
@click.option("-r", "--resume", metavar="ID", help="Resume the conversation with this id.")
@click.option("--fork", is_flag=True, help="With --continue or --resume, work on a copy of the conversation.")
@click.option("--session-id", type=TEXT, metavar="ID", help="Give the new conversation this id.")
@click.option("--no-session", is_flag=True, help="Save no transcript.")
@click.option(
    "--output", type=click.Choice(["text", "json", "stream-json"]), help="Choose the format that -p prints."
)
@click.option(
    "--timeout", type=duration, help="End a -p run after this long, such as 30m, and exit with code 124."
)
@click.option("--debug", is_flag=True, help="Log each request and response to a file.")
@click.option("--hosted", is_flag=True, hidden=True)
@pass_invocation
def command(
    invocation: Invocation,
    prompt_words: tuple[str, ...],
    prompt: str | None,
    output: str | None,
    timeout: float | None,
    **flags: Any,
) -> None:
    """Run the built-in coding agent in this folder.

    Anything piped to standard input is added to the prompt, and makes the run headless as -p does.

    `gr agent acp` serves the Agent Client Protocol, for editors.
    """
    if prompt_words and prompt is not None:
        raise click.UsageError(
            f"{prompt_words[0]!r} is a second prompt. Quote a prompt, and join rules with commas."
        )
    gc.disable()  # The front end turns it back on after loading the model library. Imports create no garbage.
    options, text = _options(*_config(invocation), flags), " ".join(prompt_words)
    if options.in_session and (order := os.environ.pop(WORKER_SPEC, "")):
        from gr.agent.extensions.delegation.worker_spec import apply_spec

        apply_spec(options, order)
    if prompt_words == ("acp",) and not options.in_session:
        from gr.agent.frontends.acp.server import serve

        click.get_current_context().exit(serve(options))
    if prompt is None and not (output or timeout) and invocation.has_terminal:
        from gr.agent.frontends.repl.app import run_repl

        run_repl(options, text)
    from gr.agent.frontends.headless import HeadlessRun

    headless = HeadlessRun(options, output or ("json" if invocation.json else "text"), timeout)
    waits = prompt in (None, "-")
    click.get_current_context().exit(headless.run(text if waits else prompt or "", waits_for_input=waits))


def _config(invocation: Invocation) -> tuple[Config, Path | None]:
    """Return the config for the built-in agent, and the path of its file.

    In a session the daemon passes the settings in an environment variable, and the path is None.
    """
    if not invocation.connector.config and (given := os.environ.get(AGENT_SETTINGS)):
        return builtin_from_json(given), None
    config, warnings = load_config(path := invocation.connector.config_path)
    for warning in warnings:
        invocation.notice(Notice(warning))
    return config, path.absolute()


def _options(config: Config, config_path: Path | None, flags: dict[str, Any]) -> AgentOptions:
    """Merge the command line's flags into the config's settings for the built-in agent."""
    from gr.agent.budget import parse_limit
    from gr.agent.permissions.rules import split_rules

    resuming = flags["resume_latest"] + (flags["resume"] is not None)
    if resuming > 1:
        raise click.UsageError("--continue cannot be used with --resume")
    if flags["fork"] and not resuming:
        raise click.UsageError("--fork needs --continue or --resume")
    if flags["session_id"] and resuming and not flags["fork"]:
        raise click.UsageError("--session-id names a new conversation, so with a resumed one it needs --fork")
    if flags["check"] is not None and not flags["check"].strip():  # An unset shell variable would give this.
        raise click.UsageError("--check needs a command")
    replaced = "effort", "permission_mode", "system_prompt", "append_system_prompt"
    settings = replace(config.builtin, **{key: flags[key] for key in replaced if flags[key]})
    settings.allowed_tools += split_rules(",".join(flags["allowed_tools"]))
    settings.disallowed_tools += split_rules(",".join(flags["disallowed_tools"]))
    settings.add_dirs += flags["add_dir"]
    settings.plugins += map(os.path.abspath, flags["plugin_dir"])
    settings.auto_compact &= not flags["no_auto_compact"]
    settings.budget.turns = flags["max_turns"] or settings.budget.turns
    for limit in flags["budget"]:
        settings.budget = parse_limit(settings.budget, limit)
    passed = "model", "effort", "permission_mode", "resume", "resume_latest", "fork", "debug"
    return AgentOptions(
        Path(current_directory()),
        settings,
        prices=config.prices,
        config_path=config_path,
        new_id=flags["session_id"],
        save=not flags["no_session"],
        instructions=not (flags["no_instructions"] or flags["bare"]),
        bare=flags["bare"],
        in_session=flags["hosted"],
        named_agent=flags["named_agent"],
        until_done=flags["until_done"] or bool(flags["check"]),
        check=flags["check"] or "",
        **{key: flags[key] for key in passed},
    )
