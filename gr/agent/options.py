"""The options of one run of the agent, from its flags and the config."""

from dataclasses import dataclass, field
from pathlib import Path

from protocol.config.schema import BuiltinConfig, Price

MAX_PROMPT = 256 << 10


@dataclass
class AgentOptions:
    folder: Path
    settings: BuiltinConfig  # These are the config's settings, with the flags applied.
    # These three are set only by flags, which outrank what a resumed conversation had.
    model: str | None = None
    effort: str | None = None
    permission_mode: str | None = None
    prices: dict[str, Price] = field(default_factory=dict)
    # The file need not exist. This is None in a session, which gets its settings from the daemon.
    config_path: Path | None = None
    resume: str | None = None
    resume_latest: bool = False
    fork: bool = False
    new_id: str | None = None
    save: bool = True
    instructions: bool = True
    debug: bool = False
    bare: bool = False
    named_agent: str = ""
    until_done: bool = False
    check: str = ""
    # True if this is a session's own agent, and not just a program that runs inside a session.
    in_session: bool = False
    worker_spec: str = ""  # In a worker, this is the encoded specification from the agent that started it.
    # True if a worker cannot ask the person anything in its first turn, because its parent runs unattended.
    unattended: bool = False
