"""The adapters for agent CLIs: how each CLI is started, and how its state and costs are read."""
