"""Sessions: who owns their state, and one module for each operation on them."""
