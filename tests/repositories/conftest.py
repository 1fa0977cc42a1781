import pytest

from tests.work.conftest import sandboxed, team

pytest.register_assert_rewrite("tests.repositories.operations")

__all__ = ["sandboxed", "team"]
