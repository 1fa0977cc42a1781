"""The operations on a session's checkout, with a class for each kind of workspace.

Code outside `graithd.workspaces` calls `factory.open_checkout`, and never asks which kind it got. To add a
kind, subclass `Checkout` or `PrivateClone`, and choose the new class in `open_checkout`. If its git folder is
private, `Workspace.private_git_dir` must say where that is. Where other modules speak of a private clone,
the same holds for a `SandboxedWorktree`, which is one.
"""
