"""Defines the one family of errors that users see. `protocol.error_codes` lists their codes."""

from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from protocol.error_codes import ErrorCode

EXIT_CODES = {"usage": 2, "timeout": 124}


class GraithError(Exception):
    """An error to show to the user: `code` is for scripts, `message` is the cause and `hint` what to do."""

    def __init__(self, code: "ErrorCode", message: str, hint: str = "") -> None:
        super().__init__(message)
        self.code: ErrorCode = code
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}: {self.hint}" if self.hint else self.message

    @property
    def exit_code(self) -> int:
        return EXIT_CODES.get(self.code, 1)


class ProtocolError(GraithError):
    """The peer sent bytes that are not a frame, or a frame that is not a message."""

    def __init__(self, message: str) -> None:
        super().__init__("protocol", message)


class Disconnected(GraithError):
    """The connection to the daemon was lost. The daemon may only be restarting."""

    def __init__(self) -> None:
        super().__init__(
            "disconnected", "lost the connection to the daemon", "check whether the command took effect"
        )


def received_error(code: str, message: str, hint: str = "") -> GraithError:
    """Rebuild an error that another process reported. A newer graith may send a code not in `ErrorCode`."""
    return GraithError(cast("ErrorCode", code), message, hint)


def from_os_error(error: OSError) -> GraithError:
    cause = error.strerror or str(error)
    return GraithError("io", f"{error.filename}: {cause}" if error.filename else cause)
