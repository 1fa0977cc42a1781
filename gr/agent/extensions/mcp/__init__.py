"""The MCP client. Only `connection` and the modules that it imports need the SDK, which is slow to load."""
