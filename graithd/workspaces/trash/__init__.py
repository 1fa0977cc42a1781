"""Deletes each kind of workspace in such a way that it can be restored."""
