from gr.agent.run import Run
from gr.agent.tools.extension import Extension


class Checkpoints(Extension):
    def __init__(self, run: Run) -> None:
        self._run = run
