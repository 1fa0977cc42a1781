"""Delegates tasks to subagents, which only read, and to workers, which edit in sessions of their own."""
