"""The ways to use the agent. Each only starts turns, and shows their events."""
