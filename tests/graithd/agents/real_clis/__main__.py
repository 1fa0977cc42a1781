"""Installs agent CLIs, and tests them in a network that has only loopback.

python -m tests.graithd.agents.real_clis NAME... [-- PYTEST OPTION...]
"""

import os
import sys
from itertools import takewhile

from tests.graithd.agents.real_clis.network import isolate

names = list(takewhile(lambda arg: arg != "--", sys.argv[1:]))
isolate("tests.graithd.agents.real_clis", names)
options = sys.argv[len(names) + 2 :]
os.execv(
    sys.executable,
    [sys.executable, "-m", "pytest", "-m", "agents", "tests/graithd/agents/real_clis", *options],
)
