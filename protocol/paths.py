"""Says where graith keeps its files."""

import contextlib
import fcntl
import os
import stat
import zlib
from pathlib import Path

from protocol.errors import GraithError

# A socket's path holds 104 bytes on macOS, and 108 on Linux.
_MAX_RUN_DIR_BYTES = 100 - len("/graith.sock")
# Programs add up to 47 bytes to TMPDIR for a socket, as Chromium does.
_MAX_TMP_ROOT_BYTES = 103 - 47 - len("/trial-0123abcd")


def _xdg(variable: str, fallback: str) -> Path:
    value = os.environ.get(variable, "")
    return (Path(value) if os.path.isabs(value) else Path.home() / fallback) / "graith"


def default_config() -> Path:
    return _xdg("XDG_CONFIG_HOME", ".config") / "config.toml"


def tilde(path: str | Path) -> str:
    """Return `path` as people write it, with `~` for their home."""
    home = os.path.expanduser("~")
    return "~" + str(path)[len(home) :] if f"{path}/".startswith(f"{home}/") else str(path)


def is_locked(lock: Path) -> bool:
    """Whether a process holds the lock file, as the daemon and the keeper do while they are alive."""
    try:
        with lock.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def check_private(folder: Path) -> None:
    """Refuse a folder that another user could have made, or could write to."""
    found = folder.lstat()
    if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
        raise GraithError("unsafe_socket", f"{folder} is not a folder of yours alone", "remove it")


class Paths:
    """The files of one daemon, all found from its data directory."""

    def __init__(self, data: Path | None = None) -> None:
        self.data = data = (data or _xdg("XDG_DATA_HOME", ".local/share")).resolve()
        self.state = data / "state.json"
        self.messages = data / "messages.sqlite"
        self.schedules = data / "schedules.json"
        self.schedule_output = data / "schedule-output"
        self.clock = data / "clock.json"
        self.log = data / "daemon.log"
        self.stderr = data / "daemon.stderr"
        self.token = data / "token"
        self.daemon_lock = data / "daemon.lock"
        self.keeper_lock = data / "keeper.lock"
        self.config_choice = data / "config-path"
        self.worktrees = data / "worktrees"
        self.scratch = data / "scratch"
        self.output = data / "output"
        self.trash = data / "trash"
        self.sandboxes = data / "sandboxes"
        self.repo_allowances = data / "sandbox-allowances.json"
        self.trusted = data / "trusted"
        self.trials = data / "trials"
        self.stores = data / "stores"
        self.queue = data / "queue.json"
        self.hosts = data / "hosts"
        self.tmp = data / "tmp"
        if len(bytes(self.tmp)) > _MAX_TMP_ROOT_BYTES:
            self.tmp = Path(f"/tmp/graith-{os.getuid()}-{zlib.crc32(bytes(data)):08x}-tmp")
        self.bin = data / "bin"
        self.integration_files = data / "kit"
        self.hook = self.integration_files / "hook"
        self.run = data / "run"
        if len(bytes(self.run)) > _MAX_RUN_DIR_BYTES:
            self.run = Path(f"/tmp/graith-{os.getuid()}-{zlib.crc32(bytes(data)):08x}")
        self.socket = self.run / "graith.sock"
        self.keeper_socket = self.run / "keeper.sock"
        self.ssh_agent = self.run / "ssh.sock"

    def config_in_force(self) -> Path:
        """Return the config file that the running daemon or keeper uses, or the default if neither runs."""
        with contextlib.suppress(OSError):
            if is_locked(self.daemon_lock) or is_locked(self.keeper_lock):
                return self.config_choice.readlink()
        return default_config()

    def make_run_dir(self) -> None:
        self.data.mkdir(0o700, parents=True, exist_ok=True)
        self.run.mkdir(0o700, exist_ok=True)
        self.check_run_dir()

    def check_run_dir(self) -> None:
        """Refuse a socket folder that is not private to this user."""
        # Whoever can write here can pose as the daemon, and collect the person's token.
        check_private(self.run)


def current_directory() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:
        raise GraithError("not_found", "the current directory no longer exists") from None
