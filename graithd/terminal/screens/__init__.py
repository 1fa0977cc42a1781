"""The two implementations of `graithd.terminal.screen.Screen`."""
