from tests.builtin.conftest import models  # noqa: F401 (it is a fixture)
