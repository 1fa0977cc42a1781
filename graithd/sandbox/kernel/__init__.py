"""The parts of `launcher.py`: each applies one of the kernel's means of confinement to the calling process.

Every launch and every git status waits for these modules, so they import only each other and quick parts of
the standard library.
"""
