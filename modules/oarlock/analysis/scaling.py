"""What a job would take on many ranks, from one rank's timed share of it and a stated network."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

ACTIVITIES = ("env", "act", "learn", "allreduce")


class Share(NamedTuple):
    """What one of `ranks` ranks does, for each environment step of the whole job."""

    ranks: int
    seconds: dict[str, float]  # for each of the ACTIVITIES
    messages: dict[int, float]  # the number of sums, by their bytes
    timed: bool = True  # and not extrapolated


@dataclass(frozen=True)
class Network:
    """The links between nodes."""

    latency: float  # in seconds
    bandwidth: float  # in bytes per second

    def seconds(self, messages: Mapping[int, float], nodes: int) -> float:
        """The time that some sums spend between nodes.

        Each compares a header, scatters partial sums and gathers the totals. All three take log2(nodes) rounds, and the
        last two each move all but one node's part of the message (Thakur, Rabenseifner and Gropp 2005).
        """
        rounds, moved = 3 * math.ceil(math.log2(nodes)), 2 * (nodes - 1) / nodes
        return sum(count * (rounds * self.latency + moved * size / self.bandwidth) for size, count in messages.items())


NETWORKS = {"infiniband": Network(2e-6, 12.5e9), "ethernet": Network(30e-6, 1.25e9), "free": Network(0, math.inf)}


def with_network(share: Share, network: Network, ranks_per_node: int) -> dict[str, float]:
    """The share's seconds by activity, with those on the `network` added to the allreduce's."""
    between_nodes = network.seconds(share.messages, math.ceil(share.ranks / ranks_per_node))
    return share.seconds | {"allreduce": share.seconds["allreduce"] + between_nodes}


def extrapolated(fewer: Share, more: Share, ranks: int, environments: int) -> Share:
    """The share of one of even fewer `ranks`, if each activity has a fixed part and a part for each environment."""
    wanted, larger, smaller = (math.ceil(environments / each) for each in (ranks, fewer.ranks, more.ranks))
    reach = (wanted - larger) / (larger - smaller)
    seconds = {name: own + reach * max(0.0, own - more.seconds[name]) for name, own in fewer.seconds.items()}
    if ranks == 1:
        return Share(ranks, seconds | {"allreduce": 0.0}, {}, timed=False)
    return Share(ranks, seconds | {"allreduce": fewer.seconds["allreduce"]}, fewer.messages, timed=False)
