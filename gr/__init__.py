"""The `gr` command. It keeps no state: the daemon has it all."""
