"""Lists the terminal modes that an agent may switch on, and the bytes that switch them off again."""

MOUSE_MODES = (9, 1000, 1002, 1003, 1005, 1006, 1015, 1016)
# These are cursor keys, reverse video, reverse wrap, mouse, focus, bracketed paste and colour-scheme reports.
OFF_BY_DEFAULT = (1, 5, 45, *MOUSE_MODES, 1004, 2004, 2031)

PLAIN_PEN = b"\x1b[0m\x1b]8;;\x1b\\\x1b(B\x1b)B\x0f"
POP_KITTY_KEYS = b"\x1b[<99u"

# None of this moves the cursor, or changes what is on the screen.
RESET_MODES = (
    b"".join(b"\x1b[?%dl" % mode for mode in OFF_BY_DEFAULT)
    + b"\x1b[4l\x1b[20l\x1b[?7h\x1b[?25h\x1b>\x1b[>4m\x1b[0 q"
    + POP_KITTY_KEYS
    + PLAIN_PEN
)

# A bare 1049l on the primary screen would jump to a stale saved cursor. Each screen has its own kitty flags.
LEAVE_ALT_SCREEN = b"\x1b[?1049h" + POP_KITTY_KEYS + b"\x1b[?1049l"

# Setting margins homes the cursor, so the cursor is saved and restored around it.
RESET_MARGINS = b"\x1b7\x1b[?69l\x1b[r\x1b8"

# This avoids ED 2, and ED 0 from the first cell: on either, tmux copies the screen into its scrollback.
ERASE_SCREEN = b"\x1b[?6l\x1b[1;2H\x1b[J\x1b[H\x1b[2K"
