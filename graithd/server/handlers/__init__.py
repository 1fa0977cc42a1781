"""One module for each area of the protocol. A handler unpacks a request, and calls one operation."""
