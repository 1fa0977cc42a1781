"""The sandbox: what a session is allowed to do, and the backends that enforce it."""
