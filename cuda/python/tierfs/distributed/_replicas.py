"""Each shard goes to other nodes in the background."""

from collections.abc import Sequence

from ._layout import Layout, invert
from ._shards import OWN, REPLICAS, Name, Store, data_name, index_name, write_file
from ._task import Standing, Task
from ._team import Team
from ._transfer import Read, exchange, pieces

# The sizes of a shard's data file and of its index.
Sizes = tuple[int, int]


class Replicas:
    """Its attributes are the same on all ranks, since they change only by what all have learnt."""

    def __init__(self, team: Team, store: Store, layout: Layout, count: int) -> None:
        self._team, self._store, self.count = team, store, count
        pairs = layout.replica_pairs(count)
        self._keepers = [keeper for owner, keeper in pairs if owner == team.rank]
        self._owners = invert(pairs, team.size)
        self._task: Task[None] | None = None
        self.going: Name | None = None
        self.done: Name | None = None

    def deal_sizes(self, sizes: Sequence[Sizes]) -> list[dict[int, Sizes]]:
        """For each rank, those of the shards that it is to fetch."""
        return [{owner: sizes[owner] for owner in owners} for owners in self._owners]

    def start(self, name: Name, sizes: dict[int, Sizes]) -> None:
        def fetch(owner: int, read: Read) -> None:
            folder = self._store.folder(REPLICAS, name)
            folder.mkdir(exist_ok=True)
            data = pieces(read, f"{OWN}/{name}/{data_name(owner)}", sizes[owner][0])
            write_file(folder / data_name(owner), data)
            index = pieces(read, f"{OWN}/{name}/{index_name(owner)}", sizes[owner][1])
            self._store.finish(REPLICAS, name, owner, b"".join(map(bytes, index)))

        def work() -> None:
            exchange(self._team, self._store.root, self._keepers, sizes, fetch)

        self.going, self._task = name, Task(work, may_be_left=False)

    def wait(self) -> None:
        if self._task:
            self._task.wait()

    def standing(self) -> Standing:
        return self._task.standing() if self._task else Standing()

    def learn(self, of_all: Standing) -> None:
        if self.going is None or of_all.running:
            return
        if of_all.failure:
            self._team.warn(f"step {self.going.step} has no replica: {of_all.failure}")
        else:
            self.done = self.going
        self.going = self._task = None
