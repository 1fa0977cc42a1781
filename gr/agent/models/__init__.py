"""Chooses a model and talks to it. Only `sdk` imports pydantic-ai, since that import takes seconds."""
