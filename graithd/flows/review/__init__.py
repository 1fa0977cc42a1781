"""Compares sessions' work with their base, for `gr diff`, `gr compare`, `gr pr` and `gr prune`."""

from graithd.flows.review.compare_sessions import compare
from graithd.flows.review.diff import read_diff
from graithd.flows.review.prune_merged import prune
from graithd.flows.review.pull_request import head_of

__all__ = ["compare", "head_of", "prune", "read_diff"]
