"""A session's terminal: its PTY, screen model, output log and viewers."""
