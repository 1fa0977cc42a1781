import os
import sys

import click

from gr.commands.shared.declaration import HelpSection, gr_command
from gr.commands.shared.invocation import Invocation, pass_invocation


@gr_command("completion", HelpSection.GRAITH)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish", "powershell"]))
@pass_invocation
def command(invocation: Invocation, shell: str) -> None:
    """Print the script for Tab completion in a shell.

    It completes commands, sessions, agents and topics.

    \b
    bash        source <(gr completion bash)
    zsh         gr completion zsh > "${fpath[1]}/_gr"
    fish        gr completion fish | source
    powershell  gr completion powershell | Out-String | Invoke-Expression

    Run `graith completion` to complete the name `graith`. The output is never JSON, even in agent mode.
    """
    from click.shell_completion import get_completion_class

    from gr.completion.shells import VARIABLE

    program = "graith" if os.path.basename(sys.argv[0]) == "graith" else "gr"
    completion = get_completion_class(shell)
    assert completion
    click.echo(completion(click.get_current_context().find_root().command, {}, program, VARIABLE).source())
