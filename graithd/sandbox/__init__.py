"""What a sandbox allows, and the backends that enforce it."""
