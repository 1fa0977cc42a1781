"""The socket: connections, who may ask for what, and a handler for each request."""
