"""The screen model is slow to load, so a daemon starts without it and loads it in the background."""

import subprocess
import sys

SCRIPT = """
import asyncio, sys
from graithd.terminal.screen_choice import check_screen_choice, preload_screen_model

async def main():
    check_screen_choice("auto")
    preload_screen_model("pyte")
    assert not {"pyghostty", "pyte"} & sys.modules.keys()
    while "graithd.terminal.screens.pyte_screen" not in sys.modules:
        await asyncio.sleep(0.01)

asyncio.run(main())
"""


def test_the_model_loads_after_the_start_without_being_asked_for(tmp_path):
    subprocess.run([sys.executable, "-c", SCRIPT], env={"HOME": str(tmp_path)}, check=True, timeout=60)
