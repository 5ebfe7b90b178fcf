"""Which saves there are, and which of them to resume from."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ._shards import Name


class Copy(NamedTuple):
    """A whole shard on a node."""

    name: Name
    shard: int
    ranks: int
    is_of_this_job: bool  # It was saved with the same shared storage.
    kind: str
    finder: int  # The rank that looks after the folder.


class Choice(NamedTuple):
    name: Name
    copies: list[list[Copy]]  # Of each shard. Empty for a save on shared storage.

    def is_of_another_job(self) -> bool:
        return bool(self.copies) and not self.copies[0][0].is_of_this_job


def whole_on_nodes(copies: Iterable[Copy]) -> list[Choice]:
    by_save: dict[tuple[Name, int], dict[int, list[Copy]]] = {}
    for copy in copies:
        by_save.setdefault((copy.name, copy.ranks), {}).setdefault(copy.shard, []).append(copy)
    return [
        Choice(name, [shards[shard] for shard in range(ranks)])
        for (name, ranks), shards in by_save.items()
        if all(shard in shards for shard in range(ranks))
    ]


def choose(copies: Iterable[Copy], on_shared: Sequence[Name], ranks: int) -> Choice | None:
    """The newest, from the nodes if they have it. What another number of ranks has left there
    counts only if there is nothing else, and what another job has left only after that."""
    on_nodes = whole_on_nodes(copies)
    own = [choice for choice in on_nodes if not choice.is_of_another_job()]
    fitting = [choice for choice in own if len(choice.copies) == ranks]
    choices = [*fitting, *(Choice(name, []) for name in on_shared)] or own or on_nodes
    return max(choices, key=lambda choice: choice.name, default=None)
