"""What graith needs to know of an agent CLI, beyond its command line."""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from graithd.agents.usage import Charge


class Conversation(msgspec.Struct, frozen=True):
    id: str
    transcript: str | None = None


@dataclass
class Site:
    """Where an agent runs."""

    cwd: str
    top: str  # Of its worktree, which is or holds `cwd`.
    env: dict[str, str]
    program: str = ""
    own_folder: bool = False  # graith made `cwd`, so every conversation held there is this session's.
    # The words that put a command in the session's sandbox, given its variables.
    confine: Callable[[dict[str, str]], list[str]] | None = None

    def folder(self, variable: str, below_home: str) -> Path:
        return Path(self.env.get(variable) or Path(self.env.get("HOME") or Path.home(), below_home))


class Kit(NamedTuple):
    """What graith offers an agent."""

    folder: Path  # For files that the agent has to be pointed to.
    own_folder: Path  # The same, for this session alone.
    hook: Path  # The program that reports an event on its standard input to the daemon.
    gr: Path
    instruction: str  # Empty if it is switched off.
    settings: Callable[[], str] = str  # The config's tables for the built-in agent, as they are now.


@dataclass
class Injection:
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    warning: str = ""


@dataclass
class Home:
    """What a sandboxed agent has in place of its folders in the user's home, by paths below its own."""

    links: dict[str, Path] = field(default_factory=dict)  # To the user's files, which it can only read.
    files: dict[str, bytes] = field(default_factory=dict)
    args: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)  # Patterns for those that it needs, such as its key.


class Adapter:
    """All that it adds lasts for one process. Nothing goes into the repository or the agent's own config."""

    name: str
    # The arguments that choose a conversation, and whether each takes a value. graith gives these itself.
    conversation_words: dict[str, bool]
    leading_args: tuple[str, ...] = ()  # Before the user's.
    takes_mail = False  # It asks the daemon for its messages, so none is announced with keys.
    drops_prompt_on_resume = False  # So a fork's first prompt has to be typed.
    blocks_sockets = False  # For the commands that it runs, in a sandbox of its own.
    warm_up = 0.0  # Before its first turn, its prompt counts only once it has been still for this long.
    home_variables: dict[str, str]  # Each points it to a folder below a sandbox's home.
    conversations = ""  # The folder there that a fork needs a copy of, if a copy will do.
    interrupt_keys: tuple[bytes, ...] = (b"\x1b",)
    clear_keys = b""  # For a prompt that an interrupt has put back in the input box.

    async def inject(self, site: Site, kit: Kit) -> Injection:
        raise NotImplementedError

    def home(self, site: Site, repo: str | None) -> Home:
        """For a sandbox. `site` has the user's variables. It is trusted as far as `repo` is."""
        raise NotImplementedError

    def hides_dialog(self, subagent: bool) -> bool:
        """While a hook is waiting."""
        return False

    def begin(self, conversation: str) -> list[str]:
        return []

    def resume(self, site: Site, conversation: Conversation) -> list[str]:
        raise NotImplementedError

    async def fork(self, site: Site, source: Conversation, new_id: str) -> tuple[list[str], str]:
        """The arguments, and the id of the copy as far as it is known."""
        raise NotImplementedError

    def find(self, site: Site, conversation: Conversation) -> Conversation | None:
        """The conversation, if the agent has saved enough of it to resume."""
        raise NotImplementedError

    def transcripts(self, site: Site, conversation: Conversation) -> list[Path]:
        """The files that grow as the conversation costs more."""
        return [Path(conversation.transcript)] if conversation.transcript else []

    def charge(self, entry: dict[str, Any], memo: dict[str, str]) -> Charge | None:
        """From an entry of a transcript. `memo` lasts from one of its entries to the next."""
        raise NotImplementedError

    def pending_call(self, site: Site, conversation: Conversation) -> tuple[str, object] | None:
        """The tool and input that a dialog is asking about, for an agent that has no hook to say."""
        return None


def without_words(args: list[str], words: dict[str, bool]) -> list[str]:
    kept, takes_value = [], False
    for arg in args:
        word, equals, _ = arg.partition("=")
        if not (word in words or (takes_value and not arg.startswith("-"))):
            kept.append(arg)
        takes_value = words.get(word, False) and not equals
    return kept


def entries_of(transcript: Path) -> Iterator[dict[str, Any]]:
    """The objects of a JSON Lines file that another program may be writing, or may have removed."""
    if not transcript.is_file():
        return
    try:
        with transcript.open("rb") as lines:
            yield from filter(None, map(parse_entry, lines))
    except OSError:
        return


def parse_entry(line: bytes) -> dict[str, Any] | None:
    try:
        return msgspec.json.decode(line, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def keep_file(path: Path, content: bytes) -> Path:
    """Other agents may be reading it."""
    if not path.exists() or path.read_bytes() != content:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_name(f".{path.name}.{os.getpid()}")
        draft.write_bytes(content)
        draft.replace(path)
    return path
