"""What one run of the agent is asked to do, by its flags and by the config."""

from dataclasses import dataclass, field
from pathlib import Path

from protocol.config.schema import Builtin, Price

MAX_PROMPT = 256 << 10


@dataclass
class Options:
    folder: Path
    settings: Builtin  # With the flags applied.
    # As flags gave them, since those outrank what a resumed conversation had.
    model: str | None = None
    effort: str | None = None
    permission_mode: str | None = None
    prices: dict[str, Price] = field(default_factory=dict)
    config_path: Path | None = None  # It need not exist. None in a session, whose settings the daemon gives.
    resume: str | None = None
    resume_latest: bool = False
    fork: bool = False
    new_id: str | None = None
    save: bool = True
    instructions: bool = True
    debug: bool = False
    bare: bool = False
    persona: str = ""
    until_done: bool = False
    check: str = ""
    hosted: bool = False  # It is a session's own agent, and not just something that runs in a session.
    order: str = ""  # A worker's, from the agent that has started it and follows its reports.
    unattended: bool = False  # For its first turn, a worker has nobody to ask, since that agent has nobody.
