"""The daemon: it owns the sessions, their terminals and their messages."""
