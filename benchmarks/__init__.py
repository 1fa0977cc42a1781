"""Benchmarks that measure graith and its peers in the same run. See docs/performance.md."""
