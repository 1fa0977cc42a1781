import os
from typing import Any

import click

from gr.commands.shared.declaration import HelpSection, gr_group
from gr.commands.shared.invocation import CommandOutput, Invocation, global_options, pass_invocation
from gr.commands.shared.parameters import TEXT
from gr.completion import candidates
from protocol.config.document import Table, as_table, dotted, flattened, without_secrets
from protocol.config.load import did_you_mean, load_config, parse_config, read_config
from protocol.config.sandbox_mode import sandbox_mode
from protocol.config.schema import Config
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.daemon import ReloadConfig
from protocol.paths import tilde

key_argument = click.argument("key", type=TEXT, shell_complete=candidates.config_keys)
reveal_option = click.option("--reveal", is_flag=True, help="Do not hide secrets.")


@gr_group("config", HelpSection.GRAITH, hosts="run_there_for_person")
@global_options
def command() -> None:
    """Read and change config.toml.

    These commands never start the daemon. If one is running, it reloads the config after a change.
    """


@command.command()
@reveal_option
@pass_invocation
def show(invocation: Invocation, reveal: bool) -> CommandOutput:
    """Print the whole config, including the defaults."""
    table = _effective_config(invocation, as_config_file=not invocation.json)
    return CommandOutput(shown := table if reveal else without_secrets(table), _toml(shown))


@command.command()
@reveal_option
@pass_invocation
def diff(invocation: Invocation, reveal: bool) -> CommandOutput:
    """Print what differs from the defaults."""
    path, table = invocation.connector.config_path, _effective_config(invocation)
    # The defaults get an empty table for each agent, so that only the keys that were set count as changes.
    own_agents = "".join(f"[agents.{dotted(name)}]\n" for name in table["agents"])
    defaults = flattened(_as_shown(parse_config(own_agents, path)[0]))
    shown = flattened(table if reveal else without_secrets(table))
    changes = [
        {"key": key, "default": defaults.get(key), "value": shown[key]}
        for key, value in flattened(table).items()
        if value != defaults.get(key, "")
    ]
    lines = [
        f"{sign} {change['key']} = {_toml(change[side])}"
        for change in changes
        for sign, side in (("-", "default"), ("+", "value"))
        if change[side] is not None
    ]
    return CommandOutput({"changes": changes}, "\n".join(lines) or "Everything is at its default.")


@command.command()
@pass_invocation
def path(invocation: Invocation) -> CommandOutput:
    """Print the path of the config file, even if it does not exist."""
    found = invocation.connector.config_path
    return CommandOutput({"path": str(found), "exists": found.exists()}, str(found))


@command.command()
@key_argument
@pass_invocation
def get(invocation: Invocation, key: str) -> CommandOutput:
    """Print the value of a key, such as status.ttl.

    Secrets within a table are hidden. To see one, name its own key.
    """
    from gr.commands.shared.config_file import split_key

    value: Any = (table := _effective_config(invocation))
    for name in (parts := split_key(key)):
        if not isinstance(value, dict) or name not in value:
            raise GraithError("not_found", f"{key} is not set", did_you_mean(key, flattened(table), 0.85))
        value = value[name]
    value = without_secrets(value, parts) if isinstance(value, dict | list) else value
    return CommandOutput({"key": key, "value": value}, value if isinstance(value, str) else _toml(value))


@command.command("set", context_settings={"ignore_unknown_options": True})
@key_argument
@click.argument("value", type=TEXT)
@pass_invocation
def set_value(invocation: Invocation, key: str, value: str) -> CommandOutput:
    """Set a key, and keep the file's comments.

    VALUE is TOML, or a string without quotes.
    """
    from gr.commands.shared.config_file import split_key, with_key

    return _save(
        invocation, with_key(invocation.connector.config_path, split_key(key), value), f"Set {key} in"
    )


@command.command()
@key_argument
@pass_invocation
def unset(invocation: Invocation, key: str) -> CommandOutput:
    """Remove a key or a table from the file."""
    from gr.commands.shared.config_file import split_key, without_key

    text = without_key(invocation.connector.config_path, split_key(key))
    return _save(invocation, text, f"Took {key} out of")


@command.command()
@pass_invocation
def edit(invocation: Invocation) -> CommandOutput:
    """Open the file in $VISUAL or $EDITOR, and check it afterwards."""
    from gr.commands.shared.config_file import write
    from protocol.config.reference import template

    if not (os.environ.get("VISUAL") or os.environ.get("EDITOR")):
        invocation.require_terminal("an editor", "use `gr config set`")
    if not (file := invocation.connector.config_path).exists():
        write(file, template())
    try:
        click.edit(filename=str(file))
    except click.ClickException as error:
        raise GraithError("editor", error.message, "check VISUAL or EDITOR") from None
    return _reload_daemon(invocation, "Checked")


@command.command()
@pass_invocation
def reset(invocation: Invocation) -> CommandOutput:
    """Go back to the defaults, and keep a backup of the file."""
    from protocol.config.reference import template

    return _save(invocation, template(), "Reset", always_back_up=True)


def _save(invocation: Invocation, text: str, verb: str, always_back_up: bool = False) -> CommandOutput:
    """Replace the config file with `text`, have a running daemon reload it, and return what to print.

    The old file is backed up if comments would be lost, or if `always_back_up` is set.
    """
    from gr.commands.shared.config_file import back_up, drops_comments, write

    file = invocation.connector.config_path
    backup = (
        str(back_up(file))
        if file.exists() and (always_back_up or drops_comments(read_config(file), text))
        else None
    )
    write(file, text)
    done = _reload_daemon(invocation, verb, backup=backup)
    return done._replace(text=f"{done.text} The old file is {tilde(backup)}.") if backup else done


def _effective_config(invocation: Invocation, as_config_file: bool = False) -> Table:
    config, warnings = load_config(invocation.connector.config_path)
    for warning in warnings:
        invocation.notice(Notice(warning))
    return as_table(config) if as_config_file else _as_shown(config)


def _as_shown(config: Config) -> Table:
    """Return the config's tables, with the value that each unset `sandbox.enabled` stands for."""
    table = as_table(config)
    table["sandbox"] = {"enabled": not config.sandbox.disabled} | table["sandbox"]
    for name, agent in table["agents"].items():
        is_on = sandbox_mode(config, name) in ("required", "default")
        agent["sandbox"] = {"enabled": is_on} | agent["sandbox"]
    return table


def _reload_daemon(invocation: Invocation, verb: str, **more: object) -> CommandOutput:
    """Check the config file and have a running daemon reload it. Return a report that begins with `verb`."""
    connector, file, reloaded = invocation.connector, invocation.connector.config_path, False
    _, warnings = load_config(file)
    try:
        if client := connector.dial():
            reloaded = bool(client.request(ReloadConfig()))  # The daemon sends the warnings itself.
    except GraithError as error:
        if error.code != "config_mismatch":  # A mismatch means that the daemon does not use this file.
            advice = "run `gr daemon reload` outside a session"
            warnings.append(f"the daemon has not taken the change ({error.message}); {advice}")
    for warning in [] if reloaded else warnings:
        invocation.notice(Notice(warning))
    text = f"{verb} {tilde(file)}, and reloaded the daemon." if reloaded else f"{verb} {tilde(file)}."
    return CommandOutput({"path": str(file), "reloaded": reloaded, **more}, text)


def _toml(value: object) -> str:
    """Format a table as a TOML document, or any other value on one line."""
    import tomli_w

    return tomli_w.dumps(value).strip() if isinstance(value, dict) else _inline_toml(value)


def _inline_toml(value: object) -> str:
    import tomli_w

    if isinstance(value, list | tuple):  # tomli-w would give each item a line of its own.
        return f"[{', '.join(map(_inline_toml, value))}]"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{dotted(key)} = {_inline_toml(each)}" for key, each in value.items()) + "}"
    return tomli_w.dumps({"key": value}).removeprefix("key = ").removesuffix("\n")
