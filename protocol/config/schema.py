"""Every config key, with its type, its default and its description.

The string below a field is the key's description. The manual and a new config file are generated from it. A
field with no description must be a table, which is then documented as a section of its own.
"""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct, field, structs

from protocol import agent_clis
from protocol.durations import parse_duration
from protocol.keys import parse_key

PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")  # `${name}` is left for a shell to expand.
HOST_NAME = re.compile(r"\w[\w-]{0,63}", re.ASCII)
ARG_VARIABLES = (
    "agent_session_id",
    "fork_source_agent_session_id",
    "model",
    "prompt",
    "session_id",
    "session_name",
    "username",
    "worktree_path",
)


def expand(template: str, values: dict[str, str]) -> str:
    """Fill in the known `{variables}` of a template, in one pass so that no value is expanded again."""
    return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), template)


class Duration(float):
    """A number of seconds, written in the config as "5m". Zero switches a limit off."""


def decode_duration(kind: type, value: object) -> Duration:
    """Parse a duration such as "5m". msgspec calls this as its `dec_hook`."""
    if not isinstance(value, str):
        raise TypeError('expected a duration in quotes, such as "5m"')
    return Duration(parse_duration(value))


class SandboxNetwork(Struct):
    block: bool = False
    """Allow no network access."""
    allow_domains: list[str] = []
    """The only domains that the agent can reach. An empty list sets no limit."""


class SandboxConfig(Struct):
    enabled: bool | None = None
    """Unset, every agent but shell is sandboxed if it can be. true refuses one that cannot. false is off."""
    disabled: bool = False
    """Run without a sandbox. This takes precedence over enabled."""
    backend: Literal["", "nono", "safehouse"] = ""
    """The program that enforces the sandbox. By default nono."""
    command: str = ""
    """The backend's CLI. If none is set, nono is the embedded one."""
    features: list[str] = []
    """More: ssh, git-logins, mirror-logins, clipboard, docker, pty, shm, process-control, or safehouse's."""
    read_dirs: list[str] = []
    """More paths that the agent can read. They can hold ~ and globs."""
    write_dirs: list[str] = []
    """More paths that the agent can write."""
    allow_env: list[str] = []
    """More variables to pass to the agent. They can hold globs."""
    signal_mode: Literal["", "isolated", "allow_same_sandbox", "allow_all"] = ""
    """Which processes the agent can signal."""
    memory_limit_mb: Annotated[int, Meta(ge=0, le=1 << 30)] = 0
    """The most private memory that each process can reserve, in MiB. It is not a total. 0 sets no limit."""
    process_limit: Annotated[int, Meta(ge=0, le=1 << 30)] = 0
    """The most processes and threads that the agent can have at once. 0 sets no limit."""
    network: SandboxNetwork | None = None

    @property
    def limit_key(self) -> str | None:
        """The key of a limit that this table sets, which only a sandbox can enforce."""
        network = self.network or SandboxNetwork()
        limits = {
            "network.block": network.block,
            "network.allow_domains": network.allow_domains,
            "signal_mode": self.signal_mode in ("isolated", "allow_same_sandbox"),
            "memory_limit_mb": self.memory_limit_mb,
            "process_limit": self.process_limit,
        }
        return next((key for key, is_set in limits.items() if is_set), None)


class DetectionRule(Struct, kw_only=True):
    """A rule that tells an agent's state from its terminal.

    The agent is in `state` while the rule's one pattern matches the title, the screen or the cursor's line.
    """

    state: Literal["active", "ready", "approval", "question", "error"]
    """The agent's state while the rule matches."""
    id: str = ""
    """The rule's name in `gr info --explain`."""
    title: str = ""
    """A regular expression for the terminal's title."""
    screen: str = ""
    """A regular expression for the screen's rows. A ‸ in it stands for the cursor."""
    cursor_line: str = ""
    """A regular expression for the cursor's line."""
    empty_prompt: bool = False
    """Whether the rule matches only while nothing has been typed at the prompt."""
    allow_keys: str = ""
    """The keys that allow the request in this dialog."""
    deny_keys: str = ""
    """The keys that deny the request in this dialog."""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.title, self.screen, self.cursor_line))) != 1:
            raise ValueError("give one of title, screen and cursor_line")
        _check_pattern(self.title or self.screen or self.cursor_line)


def _check_pattern(pattern: str) -> None:
    try:
        re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None


class AgentConfig(Struct):
    command: str = ""
    """The agent's program, found on your PATH. By default the agent's name."""
    args: list[str] = []
    """The program's arguments. No shell reads them."""
    resume_args: list[str] = []
    """The arguments for a restart, in place of args."""
    fork_args: list[str] = []
    """The arguments for a fork's first launch, in place of args."""
    model_args: list[str] = []
    """The arguments added for -m, unless the args have {model}."""
    prompt_args: list[str] | None = None
    """The arguments added for -p, unless the args have {prompt}. By default the prompt comes last."""
    env: dict[str, str] = {}
    """More variables for the agent."""
    idle_timeout: Duration | None = None
    """How long an agent that can resume may sit at its prompt before it is stopped. By default an hour."""
    sandbox: SandboxConfig = field(default_factory=SandboxConfig)
    """The agent's own sandbox table, which is merged into the common one."""
    unattended: bool = False
    """Start each new session as `gr new --unattended` does, with the agent's permission prompts off."""
    adapter: Literal["", "none", *agent_clis.DEFAULTS] = ""  # type: ignore[valid-type]
    """The CLI whose hooks, resume and fork the agent has. By default chosen by its command or name."""
    instructions: bool = True
    """Tell the agent about gr msg and gr status. That needs an adapter or hooks."""
    ready_pattern: str = ""
    """A regular expression for the cursor's line while the agent is ready."""
    rules: list[DetectionRule] = []
    """Detection rules, which read the agent's state from its title or screen."""

    def __post_init__(self) -> None:
        _check_pattern(self.ready_pattern)


class StatusBar(Struct):
    enabled: bool = True
    """Show the status bar, from the next attach."""
    position: Literal["bottom", "top"] = "bottom"
    """The edge of the terminal that the status bar is on."""

    @property
    def side(self) -> Literal["bottom", "top"] | None:
        return self.position if self.enabled else None


class StatusConfig(Struct):
    ttl: Duration = Duration(300)
    """How long a summary from `gr status` counts as fresh."""


class Notifications(Struct):
    enabled: bool = True
    """Notify you when an agent needs you."""
    on_approval: bool = True
    """Notify when an agent waits for an approval."""
    on_ready: bool = True
    """Notify when an unattached agent finishes a turn."""
    on_question: bool = True
    """Notify when an unattached agent asks a question."""
    on_error: bool = True
    """Notify when an unattached agent fails."""
    on_stopped: bool = False
    """Notify when an agent exits."""
    command: str = ""
    """A shell command to run in place of the desktop notification."""


class ApprovalsConfig(Struct):
    mode: Literal["prompt", "notify"] = "prompt"
    """Whether you can answer approvals through graith, or it only lists them and notifies you."""
    timeout: Duration = Duration(600)
    """How long an approval waits before it is left to the agent's own dialog."""


class Nats(Struct):
    url: str = ""
    """The server that carries messages between machines: `nats://` or `tls://`."""
    host: str = ""
    """This machine's name among the others. By default its host name, up to the first dot."""
    fleet: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,64}$")] = "graith"
    """The name of a group of machines. Only machines in the same group hear each other."""
    credentials: str = ""
    """A .creds file to log in with."""
    token_file: str = ""
    """A file that holds a token to log in with."""
    tls_ca: str = ""
    """The authority that signed the server's certificate. By default the system's authorities."""
    tls_cert: str = ""
    """This machine's certificate."""
    tls_key: str = ""
    """The private key of this machine's certificate."""
    retention: Duration = Duration(7 * 86400)
    """How long a sent message waits for a machine that is away."""

    def __post_init__(self) -> None:
        # The pattern is strict so that a password is always where `gr config show` looks for one to hide.
        if self.url and not re.fullmatch(
            r"(nats|tls)://([^/@\s]+@)?([\w.-]+|\[[\w:.]+\])(:\d+)?/?", self.url
        ):
            raise ValueError(
                "url must look like nats://HOST:PORT or tls://HOST; percent-encode a password in it"
            )
        if self.host and not HOST_NAME.fullmatch(self.host):
            raise ValueError("host is 1 to 64 letters, digits, - and _")
        if self.tls_key and not self.tls_cert:
            raise ValueError("tls_key needs tls_cert")
        for key in "credentials", "token_file", "tls_ca", "tls_cert", "tls_key":
            if getattr(self, key)[:1] not in "/~":  # The daemon, doctor and a sandbox run in other folders.
                raise ValueError(f"{key} is a path that begins with / or ~")

    @property
    def secret_files(self) -> list[str]:
        return [*filter(None, (self.credentials, self.token_file, self.tls_key or self.tls_cert))]


class MessagesConfig(Struct):
    max_age: Duration = Duration(0)
    """The age at which messages are removed."""
    max_per_stream: Annotated[int, Meta(ge=0)] = 0
    """The most messages that a topic or inbox keeps. 0 keeps all."""
    max_wakes: Annotated[int, Meta(ge=0)] = 20
    """How many times in a row agents may wake one another with no input from you."""
    nats: Nats = field(default_factory=Nats)


class HostConfig(Struct):
    ssh: Annotated[str, Meta(min_length=1)]
    """The destination, as you would give it to ssh."""
    ssh_args: list[str] = []
    """More arguments for ssh. They take precedence over graith's."""
    gr: Annotated[str, Meta(min_length=1)] = "gr"
    """The path of gr on the host. By default it is found on your login shell's PATH."""
    repos: dict[str, str] = {}
    """Local folders, each with its path on the host. By default ~ here is ~ there."""

    def __post_init__(self) -> None:
        if stray := [path for pair in self.repos.items() for path in pair if not re.match(r"/|~(/|$)", path)]:
            raise ValueError(f"repos has {stray[0]!r}, which begins with neither / nor ~/")


class Price(Struct):
    """A model's prices, in dollars for a million tokens."""

    input: Annotated[float, Meta(ge=0)]
    """Dollars for a million input tokens."""
    output: Annotated[float, Meta(ge=0)]
    """Dollars for a million output tokens."""
    cache_read: Annotated[float, Meta(ge=0)] | None = None
    """Dollars for a million tokens read from the cache. By default the input price."""
    cache_write: Annotated[float, Meta(ge=0)] | None = None
    """Dollars for a million tokens written to the cache. By default the input price."""

    def of(self, input: int, output: int, cache_read: int, cache_write: int) -> float:
        """Return the cost of a response in dollars. `input` includes cache reads and cache writes."""
        cached = (cache_read, self.cache_read), (cache_write, self.cache_write)
        discount = sum(tokens * (self.input - rate) for tokens, rate in cached if rate is not None)
        return (input * self.input + output * self.output - discount) / 1e6


Effort = Literal["", "none", "minimal", "low", "medium", "high", "xhigh", "max"]
PermissionMode = Literal["default", "acceptEdits", "plan", "bypassPermissions"]


class Budget(Struct):
    """The limits on what the built-in agent may spend. Zero means no limit."""

    tokens: Annotated[int, Meta(ge=0)] = 0
    """The limit on input and output tokens, cached ones included. 0 is no limit."""
    dollars: Annotated[float, Meta(ge=0)] = 0
    """The limit on cost, at list prices or your own."""
    turns: Annotated[int, Meta(ge=0)] = 0
    """The limit on requests to the model."""
    time: Duration = Duration(0)
    """The limit on time spent working. Waiting for you does not count."""


class ProviderSettings(Struct):
    base_url: str = ""
    """The provider's address."""
    api_key_env: str = ""
    """The variable that holds the provider's key."""
    api: Literal["", "chat", "responses", "anthropic", "gemini"] = ""
    """The API that the provider speaks. By default that of its preset, or chat."""


class ModelSettings(Struct):
    context_window: Annotated[int, Meta(ge=1000)] | None = None
    """The context window in tokens. By default the listed one, or 128,000; for a local server 32,000."""
    max_output_tokens: Annotated[int, Meta(ge=1)] | None = None
    """The most tokens in one response."""
    images: bool = True
    """Whether the model accepts images."""


class McpServer(Struct):
    type: Literal["", "stdio", "http", "sse"] = ""
    """The transport. By default stdio for a command, and http for a url."""
    command: str = ""
    """The server's program."""
    args: list[str] = []
    """The program's arguments."""
    env: dict[str, str] = {}
    """More variables for the program."""
    url: str = ""
    """The server's address."""
    headers: dict[str, str] = {}
    """Headers to send with each request."""
    client_id: str = ""
    """The OAuth client id, for a server that does not register clients by itself."""
    timeout: Duration = Duration(600)
    """How long each call may take."""
    disabled: bool = False
    """Do not use this server."""

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url) and not self.disabled:
            raise ValueError("give one of command and url")


class LanguageServer(Struct):
    command: list[str] = []
    """The server's program and arguments."""
    extensions: list[str] = []
    """The extensions of the files that the server handles, such as .py."""
    disabled: bool = False
    """Do not use this server."""


class Formatter(Struct):
    command: Annotated[list[str], Meta(min_length=1)]
    """The program and its arguments. The file takes the place of {file}, or else comes last."""
    extensions: Annotated[list[str], Meta(min_length=1)]
    """The extensions of the files to format, such as .py."""


class HookConfig(Struct):
    type: str = "command"
    """The kind of hook, as in Claude Code's format."""
    command: str = ""
    """The shell command to run."""
    timeout: Annotated[float, Meta(gt=0, le=86400)] = 60
    """How many seconds the command may take."""


class HookGroup(Struct):
    matcher: str = ""
    """A regular expression that chooses when the hooks run, such as a tool's name."""
    hooks: list[HookConfig] = []
    """The hooks to run."""

    def __post_init__(self) -> None:
        _check_pattern("" if self.matcher == "*" else self.matcher)


class StatusLineConfig(Struct):
    command: str = ""
    """A shell command whose output is shown below the prompt."""
    interval: Duration = Duration(5)
    """How often the command is run, and how long it may take."""


class ShellSandbox(Struct):
    mode: Literal["off", "workspace-write", "read-only"] = "off"
    """What the agent's shell commands can write."""
    network: bool = False
    """Whether shell commands can use the network."""
    write_dirs: list[str] = []
    """More folders that shell commands can write, such as a cache."""


class WebSearchConfig(Struct):
    api: Literal["provider", "searxng", "brave", "tavily"] = "provider"
    """The service that searches the web."""
    url: str = ""
    """The service's address. searxng needs one."""
    api_key_env: str = ""
    """The variable that holds the service's key. By default BRAVE_API_KEY or TAVILY_API_KEY."""


Theme = Literal["terminal", "dark", "light"]


class BuiltinConfig(Struct):
    model: str = ""
    """The model, as provider/model."""
    effort: Effort = ""
    """How hard the model reasons. By default the model decides."""
    permission_mode: PermissionMode = "default"
    """Which tool calls run without asking you."""
    allowed_tools: list[str] = []
    """Rules for more tool calls that run without asking you."""
    disallowed_tools: list[str] = []
    """Rules for tool calls that never run."""
    add_dirs: list[str] = []
    """More folders that count as part of the workspace."""
    system_prompt: str = ""
    """A system prompt in place of graith's. Instruction files still follow it."""
    append_system_prompt: str = ""
    """Text to add to the system prompt."""
    auto_compact: bool = True
    """Summarise a conversation that fills the context window."""
    max_retries: Annotated[int, Meta(ge=0, le=100)] = 5
    """How many times a failed request to the model is repeated."""
    stall_timeout: Duration = Duration(300)
    """How long a model may be silent before it is asked again."""
    side_model: str = ""
    """A cheaper model for summaries. By default the conversation's model."""
    worker_model: str = ""
    """The model for subagents and workers. By default the conversation's model."""
    max_workers: Annotated[int, Meta(ge=1, le=64)] = 4
    """The most subagents and workers that run at once."""
    checkpoints: bool = True
    """Save the files before each turn, for /rewind."""
    theme: Theme = "terminal"
    """The colours: the terminal's own, or fixed ones for a dark or light background."""
    output_style: str = ""
    """How the agent writes: concise, explanatory, or a style of your own."""
    skill_dirs: list[str] = []
    """More folders of skills."""
    plugins: list[str] = []
    """More plugins, each given as a folder."""
    hooks: dict[str, list[HookGroup]] = {}
    """Commands to run at each event, in Claude Code's format."""
    status_line: StatusLineConfig = field(default_factory=StatusLineConfig)
    shell_sandbox: ShellSandbox = field(default_factory=ShellSandbox)
    web_search: WebSearchConfig = field(default_factory=WebSearchConfig)
    budget: Budget = field(default_factory=Budget)
    daily_budget: Budget = field(default_factory=Budget)
    providers: dict[str, ProviderSettings] = {}
    models: dict[str, ModelSettings] = {}
    mcp_servers: dict[str, McpServer] = {}
    language_servers: dict[str, LanguageServer] = {}
    formatters: dict[str, Formatter] = {}


class DeleteConfig(Struct):
    retention: Duration = Duration(14 * 86400)
    """How long a deleted session can be restored."""


class ConflictsConfig(Struct):
    watch: bool = True
    """Look for conflicts while sessions work. Otherwise only `gr conflicts` looks."""
    tell_agents: bool = False
    """Send the agents a message, once for each conflict."""


class TerminalConfig(Struct):
    screen: Literal["auto", "ghostty", "pyte"] = "auto"
    """The screen model, for new sessions and after a restart of the daemon."""
    scrollback: Annotated[int, Meta(ge=0, le=200_000)] = 10_000
    """Roughly how many rows of history each session keeps."""
    log_megabytes: Annotated[int, Meta(ge=1)] = 16
    """The limit on each session's raw output on disk. At least half of this is kept."""


class Keybindings(Struct):
    prefix: str = "ctrl+b"
    """The key to press before each of the others. Press it twice to send it to the agent."""
    new_session: str = "c"
    """Create a session."""
    fork_session: str = "f"
    """Fork the attached session."""
    delete_session: str = "x"
    """Delete the attached session."""
    detach: str = "d"
    """Detach from the session."""
    session_list: str = "w"
    """Open the session picker."""
    next_session: str = "n"
    """Switch to the next session."""
    prev_session: str = "p"
    """Switch to the previous session."""
    last_session: str = "l"
    """Switch back to the session that you came from."""
    restart_session: str = "r"
    """Restart the attached session, if it has stopped."""
    resume_session: str = "R"
    """A second key for restart_session."""
    rename_session: str = ","
    """Rename the attached session."""
    search: str = "/"
    """Open the session picker at its filter."""
    scroll_mode: str = "["
    """Page through and search the history."""
    shell: str = "s"
    """Open your shell in the worktree."""
    approvals: str = "a"
    """Show the pending approvals."""
    review: str = "v"
    """Read the attached session's diff, and comment on it."""
    longest_waiting: str = "o"
    """Switch to the session that has waited longest."""
    help: str = "?"
    """List the keys."""

    def __post_init__(self) -> None:
        for action, key in structs.asdict(self).items():
            try:
                if key or action == "prefix":
                    parse_key(key)
            except ValueError as error:
                raise ValueError(f"{action}: {error}") from None

    def bound(self) -> dict[str, str]:
        """Return the key of each action that has one.

        If the user has given one action's default key to another action, the first action is left out.
        """
        keys, defaults = structs.asdict(self), structs.asdict(Keybindings())
        chosen = {key for action, key in keys.items() if key != defaults[action]}
        return {a: key for a, key in keys.items() if key and (key != defaults[a] or key not in chosen)}


class Config(Struct):
    default_agent: str = ""
    """The agent of a new session.

    By default the first agent CLI that is installed, else the built-in agent.
    """
    github_username: str = ""
    """The value of {username}. By default your login name."""
    branch_prefix: str = "{username}/graith"
    """The start of each session's branch name."""
    fetch_on_create: bool = True
    """Fetch the base's remote before a worktree is made."""
    allowed_repo_paths: list[str] = []
    """The folders that repositories must be in. An empty list allows any."""
    max_children: Annotated[int, Meta(ge=0)] = 50
    """How many undeleted sessions one session can have started, counting its children's and its workers."""
    sandbox: SandboxConfig = field(default_factory=SandboxConfig)
    status_bar: StatusBar = field(default_factory=StatusBar)
    status: StatusConfig = field(default_factory=StatusConfig)
    notifications: Notifications = field(default_factory=Notifications)
    approvals: ApprovalsConfig = field(default_factory=ApprovalsConfig)
    messages: MessagesConfig = field(default_factory=MessagesConfig)
    delete: DeleteConfig = field(default_factory=DeleteConfig)
    conflicts: ConflictsConfig = field(default_factory=ConflictsConfig)
    terminal: TerminalConfig = field(default_factory=TerminalConfig)
    keybindings: Keybindings = field(default_factory=Keybindings)
    builtin: BuiltinConfig = field(default_factory=BuiltinConfig)
    prices: dict[str, Price] = {}
    agents: dict[str, AgentConfig] = {}
    hosts: dict[str, HostConfig] = {}

    def __post_init__(self) -> None:
        for name in self.hosts:
            if name == "auto" or not HOST_NAME.fullmatch(name):
                raise ValueError(f"hosts.{name}: a host's name is letters, digits, _ and -, and is not auto")
