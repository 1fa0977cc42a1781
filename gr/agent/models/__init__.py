"""Choosing a model and talking to it. Only `library` imports pydantic-ai, which takes seconds."""
