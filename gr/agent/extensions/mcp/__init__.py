"""The MCP client. Only `connection` and what it imports need the SDK, which takes a second to load."""
