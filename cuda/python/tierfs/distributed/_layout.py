"""Which ranks share a node, and who keeps whose replica."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple


def invert(pairs: Iterable[tuple[int, int]], ranks: int) -> list[list[int]]:
    """For each rank, the first of every pair in which it is the second."""
    firsts: list[list[int]] = [[] for _ in range(ranks)]
    for first, second in pairs:
        firsts[second].append(first)
    return firsts


class Place(NamedTuple):
    node: tuple[str, int, str]
    folder: str

    @classmethod
    def of(cls, local: Path) -> "Place":
        """A node is what is lost together. Host names say little of that in containers."""
        machine = Path("/proc/sys/kernel/random/boot_id").read_text()
        node = (machine, local.stat().st_dev, os.environ.get("GROUP_RANK", ""))
        return cls(node, str(local.resolve()))


class Layout:
    def __init__(self, places: Sequence[Place]) -> None:
        nodes: dict[object, list[int]] = {}
        folders: dict[Place, list[int]] = {}
        for rank, place in enumerate(places):
            nodes.setdefault(place.node, []).append(rank)
            folders.setdefault(place, []).append(rank)
        self.nodes = list(nodes.values())
        # For each rank, those that have the same local folder. The first of them looks after it.
        self.mates = [folders[place] for place in places]

    def replica_pairs(self, replicas: int) -> list[tuple[int, int]]:
        """Each is a rank, and one that keeps a replica of its shard on one of the next nodes."""
        return [
            (rank, other[position % len(other)])
            for number, node in enumerate(self.nodes)
            for distance in range(1, replicas + 1)
            for other in [self.nodes[(number + distance) % len(self.nodes)]]
            for position, rank in enumerate(node)
        ]
