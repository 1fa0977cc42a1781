"""The workspace of a session that has no repository."""

import asyncio
import os

from graithd.workspaces.kinds.checkout import Checkout, Report
from graithd.workspaces.workspace import remove_tree


class ScratchFolder(Checkout):
    """An empty folder that graith makes for a session that was started with `--no-repo`."""

    async def create(self, start: str, report: Report) -> list[str]:
        os.makedirs(self.workspace.path)
        return []

    async def discard(self) -> None:
        await asyncio.to_thread(remove_tree, self.workspace.path)
