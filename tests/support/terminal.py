"""A user's terminal for tests: a real PTY, with a terminal emulator on its other end."""

import contextlib
import os
import select
import subprocess
import sys
import termios
import threading

from graithd.terminal.screen_choice import screen_factory
from protocol.messages.sessions import Colors
from protocol.messages.terminal import Size
from protocol.splitter import Splitter
from tests.support.waiting import until

PREFIX = "\x02"
_TAKE_TERMINAL = "import os, sys; os.login_tty(os.dup(0)); os.execvp(sys.argv[1], sys.argv[1:])"


def start_program(argv, cwd, env, tty):
    argv = [sys.executable, "-I", "-S", "-c", _TAKE_TERMINAL, *argv]
    return subprocess.Popen(argv, cwd=cwd, env=env, stdin=tty)


class EmulatedTerminal:
    def __init__(self, start, cols=80, rows=24, colors=None):
        """Open the terminal and call `start`, which takes its descriptor and returns a process."""
        self.output = bytearray()
        self._master, self._slave = os.openpty()
        termios.tcsetwinsize(self._slave, (rows, cols))
        self.first_settings = self.settings
        self._screen = screen_factory("auto")(Size(cols or 80, rows or 24), 10_000)
        self._screen.set_colors(colors or Colors())
        self._screen.reply = self.type
        self._lock = threading.RLock()
        self._open = True
        self._hung_up = False
        self.process = start(self._slave)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        splitter = Splitter()
        while self._open and not self._hung_up:
            if select.select([self._master], [], [], 0.02)[0]:
                with self._lock, contextlib.suppress(OSError):
                    data = os.read(self._master, 1 << 16)
                    self._hung_up = not data
                    self.output += data
                    self._screen.feed(splitter.feed(data))

    def look(self, at):
        """Call `at` with the emulator's screen while no output is being fed to it, and return the result."""
        with self._lock:
            return at(self._screen)

    @property
    def rows(self):
        return self.look(lambda screen: screen.text())

    @property
    def text(self):
        return "\n".join(self.rows)

    @property
    def everything(self):
        """The lines of the scrollback and of the primary screen."""
        return self.look(lambda screen: screen.lines())

    @property
    def settings(self):
        return termios.tcgetattr(self._master)  # macOS revokes the slave when its session ends.

    def type(self, data):
        data = data if isinstance(data, bytes) else data.encode()
        while data:
            data = data[os.write(self._master, data) :]

    def press(self, key):
        """Type the prefix key, and then `key`."""
        self.type(PREFIX + key)

    def resize(self, cols, rows):
        with self._lock:
            self._screen.resize(Size(cols, rows))
            termios.tcsetwinsize(self._master, (rows, cols))

    def until(self, condition):
        return until(condition, describe=lambda: self.text)

    def shows(self, *texts):
        self.until(lambda: all(text in self.text for text in texts))

    def is_on(self, name):
        """Wait until the status bar names the session `name`."""
        self.until(lambda: self.rows[-1].startswith(f" {name}  "))

    def wait(self):
        """Wait for the process to exit and for all its output to be read, and return its exit code."""
        self.until(lambda: self.process.poll() is not None)
        self.until(
            lambda: self.look(lambda _: self._hung_up or not select.select([self._master], [], [], 0)[0])
        )
        return self.process.returncode

    def close(self):
        """Hang up the terminal, as closing its window does, and end the process."""
        if self._open:
            self._open = False
            self._reader.join()
            os.close(self._master)
            os.close(self._slave)
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
            self.process.kill()
            self.process.wait()
