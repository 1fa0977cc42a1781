"""Every config key, with its type and default."""

import re
from typing import Annotated, Literal

from msgspec import Meta, Struct, field, structs

from protocol import agent_clis
from protocol.durations import parse_duration
from protocol.keys import parse_key

PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_]+)\}")  # `${name}` belongs to a shell.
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
    """Fill in known `{variables}`, in one pass, so that a value is never taken for a template."""
    return PLACEHOLDER.sub(lambda match: values.get(match[1], match[0]), template)


class Duration(float):
    """Seconds, written as "5m". Zero switches the limit off."""


def decode_duration(kind: type, value: object) -> Duration:
    """Parse a duration such as "5m". msgspec calls this as its `dec_hook`."""
    if not isinstance(value, str):
        raise TypeError('expected a duration in quotes, such as "5m"')
    return Duration(parse_duration(value))


class SandboxNetwork(Struct):
    block: bool = False
    allow_domains: list[str] = []


class Sandbox(Struct):
    enabled: bool = False
    disabled: bool = False
    backend: Literal["", "nono", "safehouse"] = ""
    command: str = ""
    features: list[str] = []
    read_dirs: list[str] = []
    write_dirs: list[str] = []
    allow_env: list[str] = []
    signal_mode: Literal["", "isolated", "allow_same_sandbox", "allow_all"] = ""
    network: SandboxNetwork | None = None


class Rule(Struct, kw_only=True):
    """The agent is in `state` if the one pattern that is given is found."""

    state: Literal["active", "ready", "approval", "question", "error"]
    id: str = ""
    title: str = ""
    screen: str = ""  # Searched for in the rows. A ‸ in it stands for the cursor.
    cursor_line: str = ""
    empty_prompt: bool = False  # It matches only while nothing has been typed at the prompt.
    allow_keys: str = ""
    deny_keys: str = ""

    def __post_init__(self) -> None:
        if sum(map(bool, (self.title, self.screen, self.cursor_line))) != 1:
            raise ValueError("give one of title, screen and cursor_line")
        _check_pattern(self.title or self.screen or self.cursor_line)


def _check_pattern(pattern: str) -> None:
    try:
        re.compile(pattern, re.MULTILINE)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None


class Agent(Struct):
    command: str = ""  # Defaults to the agent's name.
    args: list[str] = []
    resume_args: list[str] = []
    fork_args: list[str] = []
    model_args: list[str] = []
    prompt_args: list[str] | None = None
    env: dict[str, str] = {}
    idle_timeout: Duration | None = None
    sandbox: Sandbox = field(default_factory=Sandbox)
    adapter: Literal["", "none", *agent_clis.DEFAULTS] = ""  # type: ignore[valid-type]
    instructions: bool = True
    ready_pattern: str = ""
    rules: list[Rule] = []

    def __post_init__(self) -> None:
        _check_pattern(self.ready_pattern)


class StatusBar(Struct):
    enabled: bool = True
    position: Literal["bottom", "top"] = "bottom"

    @property
    def side(self) -> str | None:
        return self.position if self.enabled else None


class Status(Struct):
    ttl: Duration = Duration(300)


class Notifications(Struct):
    enabled: bool = True
    on_approval: bool = True
    on_ready: bool = True
    on_question: bool = True
    on_error: bool = True
    on_stopped: bool = False
    command: str = ""


class Approvals(Struct):
    mode: Literal["prompt", "notify"] = "prompt"
    timeout: Duration = Duration(600)


class Nats(Struct):
    url: str = ""
    host: str = ""
    fleet: Annotated[str, Meta(pattern=r"^[A-Za-z0-9_-]{1,64}$")] = "graith"
    credentials: str = ""
    token_file: str = ""
    tls_ca: str = ""
    tls_cert: str = ""
    tls_key: str = ""
    retention: Duration = Duration(7 * 86400)

    def __post_init__(self) -> None:
        # Strict, so that a password is always where `gr config show` looks for one to hide.
        if self.url and not re.fullmatch(
            r"(nats|tls)://([^/@\s]+@)?([\w.-]+|\[[\w:.]+\])(:\d+)?/?", self.url
        ):
            raise ValueError("url is like nats://HOST:PORT or tls://HOST; percent-encode a password in it")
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


class Messages(Struct):
    max_age: Duration = Duration(0)
    max_per_stream: Annotated[int, Meta(ge=0)] = 0
    max_wakes: Annotated[int, Meta(ge=0)] = 20
    nats: Nats = field(default_factory=Nats)


class Host(Struct):
    ssh: Annotated[str, Meta(min_length=1)]
    ssh_args: list[str] = []
    gr: Annotated[str, Meta(min_length=1)] = "gr"
    repos: dict[str, str] = {}

    def __post_init__(self) -> None:
        if stray := [path for pair in self.repos.items() for path in pair if not re.match(r"/|~(/|$)", path)]:
            raise ValueError(f"repos has {stray[0]!r}, which begins with neither / nor ~/")


class Price(Struct):
    """Dollars for a million tokens."""

    input: Annotated[float, Meta(ge=0)]
    output: Annotated[float, Meta(ge=0)]
    cache_read: Annotated[float, Meta(ge=0)] | None = None
    cache_write: Annotated[float, Meta(ge=0)] | None = None

    def of(self, input: int, output: int, cache_read: int, cache_write: int) -> float:
        """`input` includes the tokens that were read from the cache, and written to it."""
        cached = (cache_read, self.cache_read), (cache_write, self.cache_write)
        discount = sum(tokens * (self.input - rate) for tokens, rate in cached if rate is not None)
        return (input * self.input + output * self.output - discount) / 1e6


Effort = Literal["", "none", "minimal", "low", "medium", "high", "xhigh", "max"]
PermissionMode = Literal["default", "acceptEdits", "plan", "bypassPermissions"]


class Budget(Struct):
    """Zero is no limit."""

    tokens: Annotated[int, Meta(ge=0)] = 0
    dollars: Annotated[float, Meta(ge=0)] = 0
    turns: Annotated[int, Meta(ge=0)] = 0
    time: Duration = Duration(0)


class ProviderSettings(Struct):
    base_url: str = ""
    api_key_env: str = ""
    api: Literal["", "chat", "responses", "anthropic", "gemini"] = ""


class ModelSettings(Struct):
    context_window: Annotated[int, Meta(ge=1000)] | None = None
    max_output_tokens: Annotated[int, Meta(ge=1)] | None = None
    images: bool = True


class McpServer(Struct):
    type: Literal["", "stdio", "http", "sse"] = ""
    command: str = ""
    args: list[str] = []
    env: dict[str, str] = {}
    url: str = ""
    headers: dict[str, str] = {}
    client_id: str = ""
    timeout: Duration = Duration(600)
    disabled: bool = False

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.url) and not self.disabled:
            raise ValueError("give one of command and url")


class LanguageServer(Struct):
    command: list[str] = []
    extensions: list[str] = []
    disabled: bool = False


class Formatter(Struct):
    command: Annotated[list[str], Meta(min_length=1)]
    extensions: Annotated[list[str], Meta(min_length=1)]


class Hook(Struct):
    type: str = "command"
    command: str = ""
    timeout: Annotated[float, Meta(gt=0, le=86400)] = 60


class HookGroup(Struct):
    matcher: str = ""
    hooks: list[Hook] = []

    def __post_init__(self) -> None:
        _check_pattern("" if self.matcher == "*" else self.matcher)


class StatusLine(Struct):
    command: str = ""
    interval: Duration = Duration(5)


class ShellSandbox(Struct):
    mode: Literal["off", "workspace-write", "read-only"] = "off"
    network: bool = False
    write_dirs: list[str] = []


class WebSearch(Struct):
    api: Literal["provider", "searxng", "brave", "tavily"] = "provider"
    url: str = ""
    api_key_env: str = ""


Theme = Literal["terminal", "dark", "light"]


class Builtin(Struct):
    model: str = ""
    effort: Effort = ""
    permission_mode: PermissionMode = "default"
    allowed_tools: list[str] = []
    disallowed_tools: list[str] = []
    add_dirs: list[str] = []
    system_prompt: str = ""
    append_system_prompt: str = ""
    auto_compact: bool = True
    max_retries: Annotated[int, Meta(ge=0, le=100)] = 5
    stall_timeout: Duration = Duration(300)
    side_model: str = ""
    worker_model: str = ""
    max_workers: Annotated[int, Meta(ge=1, le=64)] = 4
    checkpoints: bool = True
    theme: Theme = "terminal"
    output_style: str = ""
    skill_dirs: list[str] = []
    plugins: list[str] = []
    hooks: dict[str, list[HookGroup]] = {}
    status_line: StatusLine = field(default_factory=StatusLine)
    shell_sandbox: ShellSandbox = field(default_factory=ShellSandbox)
    web_search: WebSearch = field(default_factory=WebSearch)
    budget: Budget = field(default_factory=Budget)
    daily_budget: Budget = field(default_factory=Budget)
    providers: dict[str, ProviderSettings] = {}
    models: dict[str, ModelSettings] = {}
    mcp_servers: dict[str, McpServer] = {}
    language_servers: dict[str, LanguageServer] = {}
    formatters: dict[str, Formatter] = {}


class Delete(Struct):
    retention: Duration = Duration(14 * 86400)


class Conflicts(Struct):
    watch: bool = True
    tell_agents: bool = False


class Terminal(Struct):
    screen: Literal["auto", "ghostty", "pyte"] = "auto"
    scrollback: Annotated[int, Meta(ge=0, le=200_000)] = 10_000
    log_megabytes: Annotated[int, Meta(ge=1)] = 16


class Keybindings(Struct):
    prefix: str = "ctrl+b"
    new_session: str = "c"
    fork_session: str = "f"
    delete_session: str = "x"
    detach: str = "d"
    session_list: str = "w"
    next_session: str = "n"
    prev_session: str = "p"
    last_session: str = "l"
    restart_session: str = "r"
    resume_session: str = "R"
    rename_session: str = ","
    search: str = "/"
    scroll_mode: str = "["
    shell: str = "s"
    approvals: str = "a"
    review: str = "v"
    longest_waiting: str = "o"
    help: str = "?"

    def __post_init__(self) -> None:
        for action, key in structs.asdict(self).items():
            try:
                if key or action == "prefix":
                    parse_key(key)
            except ValueError as error:
                raise ValueError(f"{action}: {error}") from None

    def bound(self) -> dict[str, str]:
        """Action to key. A key that the user chose is taken from the action that has it by default."""
        keys, defaults = structs.asdict(self), structs.asdict(Keybindings())
        chosen = {key for action, key in keys.items() if key != defaults[action]}
        return {a: key for a, key in keys.items() if key and (key != defaults[a] or key not in chosen)}


class Config(Struct):
    default_agent: str = ""
    github_username: str = ""
    branch_prefix: str = "{username}/graith"
    fetch_on_create: bool = True
    allowed_repo_paths: list[str] = []
    sandbox: Sandbox = field(default_factory=Sandbox)
    status_bar: StatusBar = field(default_factory=StatusBar)
    status: Status = field(default_factory=Status)
    notifications: Notifications = field(default_factory=Notifications)
    approvals: Approvals = field(default_factory=Approvals)
    messages: Messages = field(default_factory=Messages)
    delete: Delete = field(default_factory=Delete)
    conflicts: Conflicts = field(default_factory=Conflicts)
    terminal: Terminal = field(default_factory=Terminal)
    keybindings: Keybindings = field(default_factory=Keybindings)
    builtin: Builtin = field(default_factory=Builtin)
    prices: dict[str, Price] = {}
    agents: dict[str, Agent] = {}
    hosts: dict[str, Host] = {}

    def __post_init__(self) -> None:
        for name in self.hosts:
            if name == "auto" or not HOST_NAME.fullmatch(name):
                raise ValueError(f"hosts.{name}: a host's name is letters, digits, _ and -, and is not auto")
