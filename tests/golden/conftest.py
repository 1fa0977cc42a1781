from tests.gr.agent.conftest import models  # noqa: F401 (it is a fixture)
