"""Messages between sessions: sending them, announcing them to agents, and carrying them over NATS."""
