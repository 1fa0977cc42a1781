"""What is particular to each agent CLI: how it is started, and how its state and its costs are read."""
