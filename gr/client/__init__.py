"""Talks to a daemon, on this machine or another, for the commands and the screens."""
