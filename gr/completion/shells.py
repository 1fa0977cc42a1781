"""Fixes to click's completion scripts for bash, zsh and PowerShell.

Bash and PowerShell insert a candidate as it is. An agent can name a session `$(…)`, so Tab must quote such a
name before it reaches the person's command line.
"""

import re
import shlex

from click.shell_completion import (
    BashComplete,
    CompletionItem,
    PowerShellComplete,
    ZshComplete,
    add_completion_class,
)

VARIABLE = "_GR_COMPLETE"


def _needs_quotes(item: CompletionItem[str]) -> bool:
    return item.type == "plain" and not re.fullmatch(r"[\w./:=+-]+", item.value)


@add_completion_class
class _Bash(BashComplete):
    """Completion for bash, which splits `box:fix` into three words and replaces only the last."""

    source_template = BashComplete.source_template.replace(
        "COMPREPLY+=($value)", "COMPREPLY+=($value)\n            [[ $value == *: ]] && compopt -o nospace"
    )

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem[str]]:
        *args, typed = "\0".join([*args, incomplete]).replace("\0:\0", ":").replace("\0:", ":").split("\0")
        kept = len(typed) - len(incomplete.removeprefix(":"))
        return [CompletionItem(x.value[kept:], x.type) for x in super().get_completions(args, typed)]

    def format_completion(self, item: CompletionItem[str]) -> str:
        # The script's `read` removes one level of backslashes.
        value = shlex.quote(item.value).replace("\\", "\\\\") if _needs_quotes(item) else item.value
        return super().format_completion(CompletionItem(value, item.type))


@add_completion_class
class _PowerShell(PowerShellComplete):
    def format_completion(self, item: CompletionItem[str]) -> str:
        value = (
            "'" + re.sub("['‘’‚‛]", r"\g<0>\g<0>", item.value) + "'" if _needs_quotes(item) else item.value
        )
        return super().format_completion(CompletionItem(value, item.type, item.help))


@add_completion_class
class _Zsh(ZshComplete):
    # When it is autoloaded, click's script registers its function only at the second Tab, and that Tab then
    # completes nothing.
    source_template = ZshComplete.source_template.replace(
        '%(complete_func)s "$@"', 'compdef %(complete_func)s %(prog_name)s\n    %(complete_func)s "$@"'
    ).replace(
        # No space follows a host's name.
        "compadd -U -V unsorted -a completions",
        "compadd -U -V unsorted -- ${completions:#*:}\n"
        "        compadd -U -V unsorted -S '' -- ${(M)completions:#*:}",
    )
