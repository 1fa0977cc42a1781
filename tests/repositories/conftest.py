from tests.work.conftest import sandboxed, team

__all__ = ["sandboxed", "team"]
