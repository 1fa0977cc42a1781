"""Click's completion, mended.

Bash and PowerShell take a candidate as it comes. An agent can name a session `$(…)`, and Tab must not
put that on the person's command line bare.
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
    """Bash makes three words of box:fix, and replaces only what follows the colon."""

    source_template = BashComplete.source_template.replace(
        "COMPREPLY+=($value)", "COMPREPLY+=($value)\n            [[ $value == *: ]] && compopt -o nospace"
    )

    def get_completions(self, args: list[str], incomplete: str) -> list[CompletionItem[str]]:
        *args, begun = "\0".join([*args, incomplete]).replace("\0:\0", ":").replace("\0:", ":").split("\0")
        kept = len(begun) - len(incomplete.removeprefix(":"))
        return [CompletionItem(x.value[kept:], x.type) for x in super().get_completions(args, begun)]

    def format_completion(self, item: CompletionItem[str]) -> str:
        # The script's `read` takes one level of backslashes away.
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
    # Autoloaded, click's script registers its function only at the second Tab, which then completes nothing.
    source_template = ZshComplete.source_template.replace(
        '%(complete_func)s "$@"', 'compdef %(complete_func)s %(prog_name)s\n    %(complete_func)s "$@"'
    ).replace(
        # No space follows a host's name.
        "compadd -U -V unsorted -a completions",
        "compadd -U -V unsorted -- ${completions:#*:}\n"
        "        compadd -U -V unsorted -S '' -- ${(M)completions:#*:}",
    )
