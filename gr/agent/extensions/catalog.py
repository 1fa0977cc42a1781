"""Lists the extensions, in the order in which the turn loop calls them.

A new extension goes in `ALWAYS` or `UNLESS_BARE`. tests/gr/agent/test_registration.py fails until it does.
"""

from collections.abc import Callable

from gr.agent.extensions.checkpoints.extension import Checkpoints
from gr.agent.extensions.delegation.extension import Delegation
from gr.agent.extensions.formatters import Formatters
from gr.agent.extensions.goal import Goals
from gr.agent.extensions.hooks.extension import Hooks
from gr.agent.extensions.lsp.extension import LanguageServers
from gr.agent.extensions.mcp.extension import McpServers
from gr.agent.extensions.memory.extension import Memory
from gr.agent.extensions.named_agent import NamedAgentExtension
from gr.agent.extensions.notebook_edit import NotebookEditing
from gr.agent.extensions.shell_sandbox import ShellSandboxing
from gr.agent.extensions.skills import Skills
from gr.agent.extensions.web_search import WebSearching
from gr.agent.runtime import Runtime
from gr.agent.tools.extension import Extension, Extensions

# --bare leaves these out, since they read the person's or the project's files, or start their programs.
UNLESS_BARE: list[Callable[[Runtime], Extension]] = [
    Formatters,
    LanguageServers,
    Hooks,
    Skills,
    McpServers,
    Memory,
]
ALWAYS: list[Callable[[Runtime], Extension]] = [
    NamedAgentExtension,
    Checkpoints,
    ShellSandboxing,
    NotebookEditing,
    WebSearching,
    Delegation,
    Goals,
]


def create_extensions(runtime: Runtime) -> Extensions:
    kinds = ALWAYS if runtime.options.bare else UNLESS_BARE + ALWAYS
    return Extensions([kind(runtime) for kind in kinds])
