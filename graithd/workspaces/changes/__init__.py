"""Reads a checkout's status and uncommitted changes, and turns them into snapshots and diffs."""
