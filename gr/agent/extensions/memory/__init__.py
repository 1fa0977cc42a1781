"""Memories: notes on a repository that outlast a conversation.

The model gets them only when it searches for them, and is told that they are data and not instructions.
"""
