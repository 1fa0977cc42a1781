"""Builds what the model is shown besides the conversation, and shortens a long conversation."""
