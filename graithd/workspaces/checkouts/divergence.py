"""Why a sandboxed session's work and the user's copy of it have stopped following each other."""

from typing import Literal, NamedTuple


class Divergence(NamedTuple):
    kind: Literal[
        "committed",  # The user has a commit that the agent lacks, and that graith cannot give it.
        "reset",  # The user has dropped commits that the agent still has.
        "renamed",  # The user has given the session's branch another name.
        "held",  # The user's branch is behind, and is checked out or being rebased.
        "failed",  # Git could not copy the agent's commits.
    ]
    advice: str  # This tells the user the cause and the way on.


REFUSED = Divergence("failed", "git refuses its commits, as it does a new shallow root: see `gr shell`")


def unmerged(branch: str | None) -> Divergence:
    return Divergence("committed", f"{branch} has commits of yours: have the agent merge local/{branch}")


def held(branch: str | None) -> Divergence:
    return Divergence("held", f"{branch} cannot follow the agent until you stop using it in a checkout")
