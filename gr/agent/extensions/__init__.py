"""The features that plug into the turn loop. Each imports its heavy libraries only when it is first used."""
