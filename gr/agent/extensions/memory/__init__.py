"""Notes on a repository that outlast a conversation. The model gets them only when it asks, and as data."""
