"""One rank's part in a save: DCP plans it, and the shard goes to the rank's own node."""

from typing import Any

from torch.distributed.checkpoint.default_planner import DefaultSavePlanner
from torch.distributed.checkpoint.filesystem import FileSystemWriter
from torch.distributed.checkpoint.planner import SavePlan

from ..dcp import StorageWriter
from ._replicas import Sizes
from ._shards import OWN, Index, Name, Store, data_name
from ._team import Team


def _divide(plans: list[SavePlan]) -> list[SavePlan]:
    """What several ranks have, only one of them saves."""
    divided, _ = DefaultSavePlanner().create_global_plan(plans)
    return FileSystemWriter("").prepare_global_plan(divided)


class Writing:
    """The ranks divide the work anew only when the state of one has changed its shape."""

    def __init__(self, team: Team, store: Store, job: str) -> None:
        self._team, self._store, self._job = team, store, job
        self._planner = DefaultSavePlanner()
        self._divided_for: SavePlan | None = None
        self._whole = self._share = SavePlan([])
        self._encoded = ""

    def take(self, state: dict[str, Any]) -> bool:
        """Returns whether the last division still fits."""
        self._planner.set_up_planner(state, is_coordinator=self._team.rank == 0)
        self._whole = self._planner.create_local_plan()
        return self._whole == self._divided_for

    def divide(self, doing: str) -> None:
        self._divided_for = None
        self._share = self._team.deal(doing, lambda: self._whole, _divide)
        self._divided_for, self._encoded = self._whole, Index.encode_plan(self._share)

    def write(self, name: Name, number: int, due_step: int) -> Sizes:
        folder, rank = self._store.folder(OWN, name), self._team.rank
        folder.mkdir(exist_ok=True)
        results = StorageWriter(folder).write_data(self._share, self._planner).wait()
        stored = {result.index: result.storage_data for result in results}
        places = [(stored[i.index].offset, stored[i.index].length) for i in self._share.items]
        size = (folder / data_name(rank)).stat().st_size
        index = Index(self._job, self._team.size, number, due_step, size, places, self._encoded)
        text = index.to_bytes()
        self._store.finish(OWN, name, rank, text)
        return size, len(text)

    def let_go(self) -> None:
        """Of the state, whose tensors may be copies that fill a GPU."""
        self._planner = DefaultSavePlanner()
