"""The folders that agents work in, and all of the daemon's use of git.

Throughout this package, `git` is the runner for the user's repository, and `tree_git` is the runner for a
session's own folder. If the session is sandboxed, `tree_git` is confined, which means that it runs git inside
the sandbox. `report` is a callback that shows a line of progress to the user.
"""
