"""A worker's specification: the `NamedAgent` definition that it runs as, its permissions and its budget.

The parent agent sends the specification to the daemon as `Create.order`. The daemon stores it with the
session, and passes it to the worker at each launch.
"""

import msgspec

from gr.agent.customization.named_agents import NamedAgent
from gr.agent.options import AgentOptions
from protocol.config.schema import Budget, Duration, Effort, PermissionMode, ShellSandbox
from protocol.errors import GraithError
from protocol.files import check_version
from protocol.messages.sessions import MAX_WORKER_SPEC_BYTES

VERSION = 1

_WORKER_PROMPT = """\
Another agent has given you this task, and others may be doing its other parts, so change only what it needs.
Leave your changes in this worktree: they are taken from there, committed or not.
That agent sees only your last answer. Say there what you changed, what you ran, and what is left."""


class _Versioned(msgspec.Struct):
    version: int


class WorkerSpec(_Versioned, kw_only=True):
    """The settings that a parent agent imposes on a worker. The field names are a stored format."""

    # The definition is sent whole, since git may ignore its file, or the worker could edit it.
    persona: NamedAgent
    mode: PermissionMode
    allowed: list[str]
    denied: list[str]
    shell_sandbox: ShellSandbox
    budget: Budget
    effort: Effort
    plugins: list[str]
    folder: str  # The working folder within the worktree. Rules name paths relative to it.
    bare: bool
    instructions: bool
    unattended: bool

    def encode(self) -> str:
        if len(text := msgspec.json.encode(self, enc_hook=float)) > MAX_WORKER_SPEC_BYTES:
            limit = f"a worker's {MAX_WORKER_SPEC_BYTES} bytes"
            cause = f"the rules and the prompt of {self.persona.name} are over {limit}"
            raise GraithError("too_large", cause)
        return text.decode()


def apply_spec(options: AgentOptions, text: str) -> None:
    """Override a worker's options with the encoded specification that its parent gave it."""
    spec = decode_spec(text)
    settings = options.settings
    settings.permission_mode = options.permission_mode = spec.mode
    settings.allowed_tools, settings.add_dirs = spec.allowed, []
    settings.disallowed_tools += spec.denied
    settings.shell_sandbox, settings.budget = spec.shell_sandbox, spec.budget
    settings.effort, settings.plugins = spec.effort, spec.plugins
    settings.append_system_prompt = f"{settings.append_system_prompt}\n\n{_WORKER_PROMPT}".strip()
    options.named_agent, options.bare, options.instructions = "", spec.bare, spec.instructions
    options.worker_spec, options.unattended = text, spec.unattended and options.resume is None
    options.until_done, options.check = False, ""
    if (folder := options.folder / spec.folder).is_dir():
        options.folder = folder


def decode_spec(text: str) -> WorkerSpec:
    try:
        check_version(
            "this worker's specification", msgspec.json.decode(text, type=_Versioned).version, VERSION
        )
        return msgspec.json.decode(text, type=WorkerSpec, dec_hook=lambda _, seconds: Duration(seconds))
    except ValueError as error:
        hint = "`gr fork` goes on from its work as an ordinary session"
        raise GraithError("invalid", f"this worker's specification cannot be read ({error})", hint) from None
