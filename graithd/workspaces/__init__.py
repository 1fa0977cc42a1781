"""The folders that agents work in, and all of graith's use of git."""
