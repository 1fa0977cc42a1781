"""config.toml: its schema, the agents that ship with graith, and loading."""
