"""How a node's cores and memory are given to its ModelHost."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from longship._native.host import Seat
from longship.plan.options import Options


@dataclass(frozen=True)
class NodeResources:
    seats: tuple[Seat, ...]
    spin: bool
    receive_budget: int
    context_budget: int


def plan_node(cpus_by_rank: Sequence[Sequence[int]], options: Options) -> NodeResources:
    """One worker a CPU that some rank may use, and at least one a rank."""
    users = defaultdict(list)
    for rank, cpus in enumerate(cpus_by_rank):
        for cpu in cpus:
            users[cpu].append(rank)
    shares = [0] * len(cpus_by_rank)
    for ranks in sorted(users.values(), key=len):
        shares[min(ranks, key=shares.__getitem__)] += 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return NodeResources(
        seats=tuple(
            Seat(tuple(cpus), max(share, 1))
            for cpus, share in zip(cpus_by_rank, shares, strict=True)
        ),
        spin=min(shares) >= 2,
        receive_budget=options.receive_budget or memory // 4,
        context_budget=options.context_budget or memory // 4,
    )
