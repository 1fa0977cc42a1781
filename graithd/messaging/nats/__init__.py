"""The storage, wire format and connection for messages between machines."""
