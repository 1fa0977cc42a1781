"""The built-in coding agent, `gr agent`. To the daemon it is a program in a PTY like any other."""
