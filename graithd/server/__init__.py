"""Serves the daemon's socket: its connections, the access rules, and a handler for each request."""
