"""`gr agent acp`: the Agent Client Protocol, by which an editor drives the agent."""
