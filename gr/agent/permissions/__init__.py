"""Which tool calls run, which are refused, and which the person is asked about."""
