"""The built-in coding agent, `gr agent`. The daemon runs it in a PTY, like any other agent CLI."""
