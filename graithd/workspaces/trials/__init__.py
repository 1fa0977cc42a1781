"""Makes the checkout that a check runs in, and decides whether an earlier setup can be reused there."""
