"""Copies a checkout with all of its uncommitted state, for `gr fork` and `gr fetch`."""
