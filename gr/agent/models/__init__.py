"""Chooses a model and talks to it. Only the `sdk` package imports pydantic-ai, which takes seconds."""
