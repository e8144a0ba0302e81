"""The one order in which the shards' numbers are added, whichever ranks hold them.

A branch is a range of shards. Its sum is that of its even members plus that of its odd ones. So where the ranks are a
power of two, each holds one whole branch.
"""

from collections.abc import Mapping
from typing import TypeVar

Numbers = TypeVar("Numbers")


def branch_sum(branch: range, known: Mapping[range, Numbers]) -> Numbers:
    """The sum of a branch, from the `known` sums of some branches that cover it."""
    if branch in known:
        return known[branch]
    return branch_sum(branch[::2], known) + branch_sum(branch[1::2], known)  # type: ignore[operator]


def held_branches(branch: range, rank: int, ranks: int) -> list[range]:
    """The largest parts of a branch that a rank can add up by itself."""
    if all(shard % ranks == rank for shard in branch):
        return [branch]
    halves = (branch[::2], branch[1::2]) if len(branch) > 1 else ()
    return [held for half in halves for held in held_branches(half, rank, ranks)]
