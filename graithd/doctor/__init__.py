"""The program behind `gr doctor`. Its checks need no daemon, and its repairs can lose no work."""
