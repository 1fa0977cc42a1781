"""The `Adapter` base class, the values that adapters take and return, and helpers for a CLI's files."""

import functools
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from graithd.agents.usage import Charge
from protocol.config.load import parse_table
from protocol.config.schema import AgentConfig, BuiltinConfig, DetectionRule
from protocol.files import write_atomically

_JSON_STRING = r'("(?:\\.|[^"\\])*")'
_JSON_COMMENT = re.compile(rf"{_JSON_STRING}|//[^\n]*|/\*.*?\*/", re.DOTALL)
_NETWORK_VARIABLE = re.compile(r"(?i:_PROXY$)|_CERT|_CA$|_CLIENT_KEY|_OAUTH_URL$|_TOKEN_URL_OVERRIDE$")
_TRAILING_COMMA = re.compile(rf"{_JSON_STRING}|,(?=\s*[]}}])")


class SavedConversation(msgspec.Struct, frozen=True):
    """A conversation that an agent CLI saves: its id, and the path of its transcript once that is known."""

    id: str
    transcript: str | None = None


@dataclass
class LaunchContext:
    """The folder, variables and program of one launch of an agent."""

    cwd: str
    worktree: str  # This is the root of the worktree, which is or holds `cwd`.
    env: dict[str, str]
    program: str = ""
    graith_made_cwd: bool = False  # If graith made `cwd`, every conversation held there is this session's.
    # Given a command's variables, this returns the argv prefix that runs it in the session's sandbox.
    confine: Callable[[dict[str, str]], list[str]] | None = None
    outside: "LaunchContext | None" = None  # In a sandbox, this is the context with the user's own variables.
    model: str = ""  # This is the model that the session was given, if any.
    args: Sequence[str] = ()  # These are the agent's arguments in the user's config.
    builtin: Callable[[], BuiltinConfig] = BuiltinConfig  # This returns the built-in agent's config.

    def folder(self, variable: str, below_home: str) -> Path:
        """Return the folder that an environment variable names, or `~/below_home` if it is not set."""
        return Path(self.env.get(variable) or Path(self.env.get("HOME") or Path.home(), below_home))


class Integration(NamedTuple):
    """The files and text with which an adapter connects its CLI to graith."""

    folder: Path  # All sessions share this folder, for plugins and other files that a CLI is pointed to.
    session_folder: Path  # This folder is for the files of this session alone.
    hook: Path  # This program reports the event on its standard input to the daemon.
    gr: Path
    instruction: str  # This text tells the agent about `gr`. It is empty if that is switched off.
    settings: Callable[[], str] = str  # This returns the built-in agent's current config tables, as JSON.


@dataclass
class Injection:
    """The arguments and variables that an adapter adds to one launch, and any warning for the user."""

    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    warning: str = ""
    # These are written to the private home, if the session has a sandbox.
    files: dict[str, bytes] = field(default_factory=dict)


class TokenFormat(msgspec.Struct, frozen=True):
    """The names under which a CLI's JSON login file keeps a set of OAuth tokens, at any depth.

    A sandbox can change these fields of the user's file, by renewing the tokens, and no others.
    """

    access: str
    refresh: str
    expires: str = ""  # This field has the time at which the access token expires.
    per_second: int = 1000  # That time has this many units to a second.
    others: tuple[str, ...] = ()  # A renewal also replaces these fields.
    renewed_at: str = ""  # This field, at the top of the file, has the date of the last renewal.
    lock: str = ""  # The CLI makes this folder beside the file while it renews the tokens.


class AccountRecord(msgspec.Struct, frozen=True):
    """Where a CLI whose tokens do not name their account notes which account it is logged in to."""

    name: str  # This is the JSON file's path in the private home.
    source: str  # This is the user's own file.
    key: str  # The file has an object under this key.
    fields: tuple[str, ...]  # These fields of that object identify the account.


class CheckedTokens(msgspec.Struct, frozen=True):
    """The set of tokens in a login file that graith takes from a sandbox only with its vendor's word."""

    adapter: str  # This adapter's `renewal_command` asks the vendor.
    keys: tuple[str, ...]  # These lead to the set.
    account: AccountRecord | None = None


@dataclass
class RenewalCommand:
    """How to make a CLI renew the expired login in a private home, and name its account.

    It runs without a sandbox, and the account may be a stranger's. So it must ask no model, and must run no
    hook, plugin or MCP server, including those that the account's organization supplies.
    """

    args: list[str]
    variables: dict[str, str]
    input: bytes | None = None  # Unless this is None, the CLI's input stays open.
    last_reply: bytes = b""  # The CLI has finished when it prints this. Otherwise its files are watched.
    files: dict[str, bytes] = field(default_factory=dict)


class SharedFile(msgspec.Struct, frozen=True):
    """A settings or login file of the user's. A sandbox gets a copy, which follows the original."""

    source: str
    is_login: bool = False
    tokens: TokenFormat | None = None  # Without this, nothing ever goes back to the original.
    check: CheckedTokens | None = None
    overlay: str = ""  # This JSON file's settings are added to those of `source`.

    @classmethod
    def login(
        cls, source: Path, tokens: TokenFormat | None = None, check: CheckedTokens | None = None
    ) -> "SharedFile":
        return cls(str(source), True, tokens, check)


@dataclass
class SandboxHome:
    """The contents of a sandbox's private home, and what else the CLI needs to run in a sandbox.

    Each key that is a string is a path relative to the private home.
    """

    links: dict[str, Path] = field(default_factory=dict)  # These lead to the user's own files, read-only.
    files: dict[str, bytes] = field(default_factory=dict)  # These are written once, for a new session.
    args: list[str] = field(default_factory=list)
    # These globs name the variables to pass in, such as API keys.
    variables: list[str] = field(default_factory=list)
    copies: dict[str, SharedFile] = field(default_factory=dict)
    # The CLI keeps its own state in these JSON files. Each launch adds what has changed here since the last.
    state: dict[str, dict[str, Any]] = field(default_factory=dict)
    # These are the parts of each settings file that name commands, such as its hooks and MCP servers, as
    # nested lists and dicts. The sandbox gets the files and the variables that their strings mention.
    commands: dict[Path, object] = field(default_factory=dict)
    read: list[Path] = field(default_factory=list)  # The CLI reads these at their real paths.
    served_logins: list[Path] = field(default_factory=list)  # The agent gets these logins from the daemon.
    # The CLI keeps Markdown notes about the repository in these folders, and the user's CLI in their values.
    notes: dict[str, Path] = field(default_factory=dict)
    # When the agent ends, the JSON Lines files in these folders are copied to the user's own.
    transcripts: dict[str, Path] = field(default_factory=dict)


class UnreachableLogin(NamedTuple):
    """Why an agent CLI would be logged out in a sandbox, and what the user can do about it."""

    reason: str  # For example, "Claude Code keeps its login in the macOS Keychain".
    way_on: str  # For example, "set ANTHROPIC_API_KEY".


class ProtectedFolder(NamedTuple):
    """A folder or file of the user's from which an agent CLI takes settings, hooks or programs.

    Whatever is written there later runs outside the sandbox, so no sandbox may write there. Its path is
    `$variable/subpath`, or `~/default/subpath` if the variable is not set.
    """

    variable: str  # Leave this empty if no variable moves the folder.
    default: str
    subpath: str = ""
    writable: tuple[str, ...] = ()  # These subfolders hold only logs or transcripts, so they can be granted.


class Adapter(ABC):
    """Everything that is particular to one agent CLI. Each CLI has a subclass in `graithd/agents/clis`.

    A subclass must set every attribute that has no value here, and implement every abstract method, or its
    module fails to import. What an adapter adds to a launch lasts for that one process: it writes nothing to
    the repository or to the CLI's own config.

    graith must be able to see both the start and the end of a turn. Either the CLI runs `Integration.hook` at
    the events in `activity.HOOK_STATES`, or it sends OSC 7501 reports, or `rules` matches both `active` and
    `ready`. Otherwise an agent that was given a prompt shows as active until a timeout has passed.
    """

    name: str
    """The name of the CLI's default agent, and the value of the `adapter` config key that chooses it."""
    defaults: AgentConfig
    """The default `[agents.NAME]` table: the command, and the arguments for a model and a prompt."""
    conversation_options: dict[str, bool]
    """The options that choose a conversation, and whether each takes a value. graith passes these itself."""
    rules: str
    """The rules that read the CLI's state from its title and screen, as `[[rules]]` tables of TOML.

    The first title rule and the first screen rule that match count. Anchor a dialog's rule to the last rows
    of the screen, so that an answer which quotes a dialog is not taken for one.
    """
    protected_folders: tuple[ProtectedFolder, ...]
    """Every place where an agent could plant a hook, a setting or a program that the CLI would obey."""
    home_variables: dict[str, str]
    """The variables that move the CLI's folders into a sandbox's private home, with their paths there."""
    login_files: tuple[str, ...]
    """The files below the user's home that hold the CLI's login. The built-in agent treats them as secret."""
    command_markers: tuple[str, ...]
    """The variables that the CLI sets for the commands that it runs, by which `gr` detects an agent."""

    other_markers: tuple[str, ...] = ()
    """Other variables of a running CLI, which a new session must not inherit."""
    leading_args: tuple[str, ...] = ()
    """The arguments that go before the user's."""
    unattended_args: tuple[str, ...] = ()
    """The arguments that turn the CLI's permission prompts off. Without any, `--unattended` is refused."""
    permission_options: dict[str, bool] = {}
    """The user's options that `unattended_args` replace, and whether each takes a value."""
    takes_mail = False
    """Whether the CLI asks the daemon for its messages, so that graith never types a notification."""
    drops_prompt_on_resume = False
    """Whether the CLI ignores a prompt argument when it resumes, so that a fork's prompt has to be typed."""
    blocks_sockets = False
    """Whether the CLI's own sandbox keeps its commands from the daemon's socket, so that they need a FIFO."""
    warm_up = 0.0
    """The seconds for which the screen must be still, before the first turn, for its prompt to count."""
    conversations = ""
    """The folder of the private home that a sandboxed fork needs a copy of. Empty if a copy will not do."""
    interrupt_keys: tuple[bytes, ...] = (b"\x1b",)
    """The keys that interrupt a turn, which are pressed one at a time."""
    clear_keys = b""
    """The keys that clear a prompt which an interrupt has put back in the input box."""

    def __init_subclass__(cls) -> None:
        if missing := [name for name in Adapter.__annotations__ if not hasattr(cls, name)]:
            raise TypeError(
                f"{cls.__name__} must declare {', '.join(missing)}: see graithd/agents/adapter.py"
            )

    def parsed_rules(self) -> list[DetectionRule]:
        return _parse_rules(self.rules, self.name)

    @abstractmethod
    async def inject(self, context: LaunchContext, integration: Integration) -> Injection:
        """Return the arguments and variables that give one launch graith's hooks and its text on using `gr`.

        This may write the files that they point to, such as a plugin.
        """

    @abstractmethod
    def home(self, context: LaunchContext, repo: str | None) -> SandboxHome:
        """Return what the CLI needs in a sandbox's private home.

        `context` has the user's own variables. The CLI should trust the worktree only if it trusts `repo`.
        """

    @abstractmethod
    def unreachable_login(self, context: LaunchContext) -> UnreachableLogin | None:
        """Return why a sandbox cannot reach the user's login, or None if it can, or if there is no login.

        `context` has the user's own variables. By default such an agent is not sandboxed, so the answer must
        not depend on any file that a sandbox can write.
        """

    def renewal_command(self, context: LaunchContext) -> RenewalCommand:
        """Return how the CLI renews a login, if `home` has `CheckedTokens`.

        `context` has the user's own variables.
        """
        raise NotImplementedError

    def hides_dialog(self, subagent: bool) -> bool:
        """Whether the CLI holds back its permission dialog while a hook waits for a decision."""
        return False

    def begin(self, conversation: str) -> list[str]:
        """Return the arguments that begin a new conversation with this id, if the CLI accepts an id."""
        return []

    @abstractmethod
    def resume(self, context: LaunchContext, conversation: SavedConversation) -> list[str]:
        """Return the arguments that resume a saved conversation."""

    @abstractmethod
    async def fork(
        self, context: LaunchContext, source: SavedConversation, new_id: str
    ) -> tuple[list[str], str]:
        """Return the arguments that continue a copy of the conversation `source`, and the copy's id.

        The id is `new_id` unless the CLI has chosen another already. A CLI may still choose its own later.
        """

    @abstractmethod
    def find(self, context: LaunchContext, conversation: SavedConversation) -> SavedConversation | None:
        """Return the conversation as the CLI saved it, or None if too little is saved to resume it."""

    def transcripts(self, context: LaunchContext, conversation: SavedConversation) -> list[Path]:
        """Return the JSON Lines files from which the conversation's costs are read."""
        return [Path(conversation.transcript)] if conversation.transcript else []

    @abstractmethod
    def charge(self, entry: dict[str, Any], memo: dict[str, str]) -> Charge | None:
        """Return the token usage that one entry of a transcript records, if it records any.

        `memo` is kept from each entry of a transcript to the next, for facts that only an earlier one gives.
        """

    def pending_call(
        self, context: LaunchContext, conversation: SavedConversation
    ) -> tuple[str, object] | None:
        """Return the tool and input that the open dialog asks about, for a CLI with no hook to report it."""
        return None


class _RulesTable(msgspec.Struct):
    rules: list[DetectionRule] = []


@functools.cache
def _parse_rules(text: str, adapter_name: str) -> list[DetectionRule]:
    return parse_table(text, Path(f"the rules of the adapter {adapter_name}"), _RulesTable).rules


def without_options(args: list[str], options: dict[str, bool]) -> list[str]:
    """Return the arguments without the given options. `options` says whether each takes a value."""
    kept, takes_value = [], False
    for arg in args:
        option, equals, _ = arg.partition("=")
        if not (option in options or (takes_value and not arg.startswith("-"))):
            kept.append(arg)
        takes_value = options.get(option, False) and not equals
    return kept


def network_variables(env: dict[str, Any]) -> dict[str, str]:
    """Return the variables that say how a CLI reaches its sign-in service: proxies, certificates and URLs."""
    return {name: str(value) for name, value in env.items() if _NETWORK_VARIABLE.search(name)}


def read_json_lines(transcript: Path) -> Iterator[dict[str, Any]]:
    """Yield the objects of a JSON Lines file that another program may be writing, or may have removed."""
    if not transcript.is_file():
        return
    try:
        with transcript.open("rb") as lines:
            yield from filter(None, map(parse_json_line, lines))
    except OSError:
        return


def parse_json_line(line: bytes) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(line, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def read_json(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file, or an empty one if the file is missing or damaged."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def read_commented_json(path: Path) -> dict[str, Any]:
    """Return the object in a JSON file that may have comments and trailing commas, or else an empty one."""
    try:
        text = _JSON_COMMENT.sub(r"\1", path.read_text("utf-8-sig"))
        return dict(json.loads(_TRAILING_COMMA.sub(r"\1", text)))
    except (OSError, ValueError, TypeError):
        return {}


def object_at(document: object, *keys: str) -> dict[str, Any]:
    """Return the object that the keys lead to in parsed JSON or TOML, or an empty one if there is none."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}


def write_if_changed(path: Path, content: bytes) -> Path:
    """Write a file unless it already has this content. The write is atomic, as agents may be reading."""
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content, sync=False, mode=0o666)
    return path
