"""Works out what an agent is doing, from its hooks, its terminal and the keys typed at it."""
