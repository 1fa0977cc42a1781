import os
from typing import Any

import click

from gr.commands.shared.declaration import HelpSection, gr_group
from gr.commands.shared.invocation import Invocation, Output, global_options, pass_invocation
from gr.commands.shared.parameters import (
    TEXT,
)
from gr.completion import candidates
from protocol.config.document import Table, as_table, dotted, flattened, without_secrets
from protocol.config.load import load_config, nearest, parse_config, read_config
from protocol.errors import GraithError
from protocol.messages import Notice
from protocol.messages.daemon import ReloadConfig
from protocol.paths import tilde

key_argument = click.argument("key", type=TEXT, shell_complete=candidates.config_keys)
reveal_option = click.option("--reveal", is_flag=True, help="Do not hide secrets.")


@gr_group("config", HelpSection.GRAITH, hosts="run_there_for_person")
@global_options
def command() -> None:
    """Read and change config.toml. None of these starts the daemon, and a change reloads a running one."""


@command.command()
@reveal_option
@pass_invocation
def show(invocation: Invocation, reveal: bool) -> Output:
    """Print the whole config, with its defaults."""
    table = _in_force(invocation)
    return Output(shown := table if reveal else without_secrets(table), _toml(shown))


@command.command()
@reveal_option
@pass_invocation
def diff(invocation: Invocation, reveal: bool) -> Output:
    """Print what differs from the defaults."""
    path, table = invocation.connector.config_path, _in_force(invocation)
    # An agent that has no keys yet, so that only those which were set count as changes.
    own_agents = "".join(f"[agents.{dotted(name)}]\n" for name in table["agents"])
    defaults = flattened(as_table(parse_config(own_agents, path)[0]))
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
    return Output({"changes": changes}, "\n".join(lines) or "Everything is at its default.")


@command.command()
@pass_invocation
def path(invocation: Invocation) -> Output:
    """Print where the file is, or would be."""
    found = invocation.connector.config_path
    return Output({"path": str(found), "exists": found.exists()}, str(found))


@command.command()
@key_argument
@pass_invocation
def get(invocation: Invocation, key: str) -> Output:
    """Print a value, such as that of status.ttl. A secret is hidden unless you name it."""
    from gr.commands.shared.config_file import split_key

    value: Any = (table := _in_force(invocation))
    for name in (parts := split_key(key)):
        if not isinstance(value, dict) or name not in value:
            raise GraithError("not_found", f"{key} is not set", nearest(key, flattened(table), 0.85))
        value = value[name]
    value = without_secrets(value, parts) if isinstance(value, dict | list) else value
    return Output({"key": key, "value": value}, value if isinstance(value, str) else _toml(value))


@command.command("set", context_settings={"ignore_unknown_options": True})
@key_argument
@click.argument("value", type=TEXT)
@pass_invocation
def set_value(invocation: Invocation, key: str, value: str) -> Output:
    """Set a key, and keep the file's comments. VALUE is TOML, or a string with no quotes."""
    from gr.commands.shared.config_file import split_key, with_key

    return _changed(
        invocation, with_key(invocation.connector.config_path, split_key(key), value), f"Set {key} in"
    )


@command.command()
@key_argument
@pass_invocation
def unset(invocation: Invocation, key: str) -> Output:
    """Take a key or a table out of the file."""
    from gr.commands.shared.config_file import split_key, without_key

    text = without_key(invocation.connector.config_path, split_key(key))
    return _changed(invocation, text, f"Took {key} out of")


@command.command()
@pass_invocation
def edit(invocation: Invocation) -> Output:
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
    return _applied(invocation, "Checked")


@command.command()
@pass_invocation
def reset(invocation: Invocation) -> Output:
    """Go back to the defaults, and keep a backup of the file."""
    from protocol.config.reference import template

    return _changed(invocation, template(), "Reset", always_back_up=True)


def _changed(invocation: Invocation, text: str, verb: str, always_back_up: bool = False) -> Output:
    from gr.commands.shared.config_file import back_up, drops_comments, write

    file = invocation.connector.config_path
    backup = (
        str(back_up(file))
        if file.exists() and (always_back_up or drops_comments(read_config(file), text))
        else None
    )
    write(file, text)
    done = _applied(invocation, verb, backup=backup)
    return done._replace(text=f"{done.text} The old file is {tilde(backup)}.") if backup else done


def _in_force(invocation: Invocation) -> Table:
    config, warnings = load_config(invocation.connector.config_path)
    for warning in warnings:
        invocation.notice(Notice(warning))
    return as_table(config)


def _applied(invocation: Invocation, verb: str, **more: object) -> Output:
    connector, file, reloaded = invocation.connector, invocation.connector.config_path, False
    config, warnings = load_config(file)
    if config.sandbox.enabled and not config.sandbox.backend:
        invocation.notice(Notice("the sandbox needs a backend too: `gr config set sandbox.backend nono`"))
    try:
        if client := connector.dial():
            reloaded = bool(client.request(ReloadConfig()))  # It gives the warnings too.
    except GraithError as error:
        if error.code != "config_mismatch":  # Then the file is not the daemon's.
            advice = "run `gr daemon reload` outside a session"
            warnings.append(f"the daemon has not taken the change ({error.message}); {advice}")
    for warning in [] if reloaded else warnings:
        invocation.notice(Notice(warning))
    text = f"{verb} {tilde(file)}{', and reloaded the daemon' * reloaded}."
    return Output({"path": str(file), "reloaded": reloaded, **more}, text)


def _toml(value: object) -> str:
    import tomlkit

    if isinstance(value, dict):
        return tomlkit.dumps(value).strip()
    holder = tomlkit.array()  # In which a list of tables is written on one line.
    holder.append(value)
    return holder.as_string()[1:-1]
