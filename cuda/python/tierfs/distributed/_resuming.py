"""The ranks find the newest whole save, and load it. If it cannot be read, they take the next."""

import contextlib
import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.distributed.checkpoint.metadata import Metadata

from ._catalog import Choice, Copy, choose, whole_on_nodes
from ._layout import Layout, invert
from ._reading import Loading
from ._shards import Index, Name, Store, data_name, merge
from ._shared import Shared
from ._task import within
from ._team import CheckpointError, Team, describe
from ._transfer import Files, Read, exchange
from ._uploads import Held

_SHORT_PATIENCE = 10  # Seconds for shared storage to answer, if the nodes have a whole save.
_PAUSES_BETWEEN_LISTINGS = (0.5, 1.5)

# Why each could not be read: a shard on a node, or a save on shared storage.
Faults = dict[Copy | Name, str]


class Resumed(NamedTuple):
    name: Name
    held: Held | None = None  # This and the next are None if it came from shared storage.
    first_index: Index | None = None


class _Unreadable(Exception):
    def __init__(self, faults: Faults) -> None:
        self.faults = faults


class Resuming:
    """Every rank has the same catalog, and so takes the same turns."""

    def __init__(
        self, team: Team, layout: Layout, store: Store, shared: Shared, patience: float
    ) -> None:
        self._team, self._layout, self._store, self._shared = team, layout, store, shared
        self._mates = layout.mates[team.rank]
        self._faults: Faults = {}
        self._patience = patience

        def survey() -> list[Copy]:
            found = store.whole_shards() if self._mates[0] == team.rank else ()
            return [
                Copy(name, shard, index.ranks, index.job == shared.job, kind, team.rank)
                for kind, name, shard, index in found
            ]

        def add_shared(found: list[list[Copy]]) -> tuple[list[Copy], list[Name], str | None]:
            copies = list(itertools.chain(*found))
            seconds = min(patience, _SHORT_PATIENCE) if whole_on_nodes(copies) else patience
            try:
                return copies, within(seconds, self._list_shared), None
            except Exception as error:
                # This job's own may be there, and another's higher steps would rotate them away.
                own = [copy for copy in copies if copy.is_of_this_job]
                return own, [], f"cannot list {shared.url}: {describe(error)}"

        self._copies, self.on_shared, self.shared_error = team.agree(
            "look for checkpoints", survey, add_shared
        )
        if self.shared_error:
            team.warn(f"{self.shared_error}. Going on without the checkpoints there.")

    def _list_shared(self) -> list[Name]:
        for pause in _PAUSES_BETWEEN_LISTINGS:
            with contextlib.suppress(Exception):
                return self._shared.whole()
            time.sleep(pause)
        return self._shared.whole()

    def choose(self) -> Choice | None:
        copies = [copy for copy in self._copies if copy not in self._faults]
        on_shared = [name for name in self.on_shared if name not in self._faults]
        return choose(copies, on_shared, self._team.size)

    def load(self, choice: Choice, state: dict[str, Any]) -> Resumed:
        while True:
            if choice.is_of_another_job():
                self._team.warn(
                    f"resuming from step {choice.name.step} in {self._store.root}, which was saved "
                    "with other shared storage. If this is a new job, give it its own local folder."
                )
            try:
                return (self._from_nodes if choice.copies else self._from_shared)(choice, state)
            except _Unreadable as unreadable:
                self._faults |= unreadable.faults
                cause = next(iter(unreadable.faults.values()))
            where = "on the nodes" if choice.copies else f"in {self._shared.url}"
            message = f"cannot read step {choice.name.step} {where}: {cause}"
            if not (other := self.choose()):
                raise CheckpointError(f"tierfs: {message}, and there is no other checkpoint")
            self._team.warn(f"{message}. Trying another copy, of step {other.name.step}.")
            choice = other

    def _try(self, choice: Choice, steps: Callable[[Callable[..., None]], object]) -> None:
        """`steps` is given a function that runs a call on behalf of a source, and notes a fault."""
        faults: Faults = {}

        def attempt(source: Copy | Name, call: Callable[..., object], *arguments: object) -> None:
            try:
                call(*arguments)
            except Exception as error:
                faults[source] = describe(error)

        def work() -> Faults:
            steps(attempt)
            return faults

        def unite(each: list[Faults]) -> Faults:
            return {source: cause for own in each for source, cause in own.items()}

        if found := self._team.agree(f"load step {choice.name.step}", work, unite):
            raise _Unreadable(found)

    def _from_shared(self, choice: Choice, state: dict[str, Any]) -> Resumed:
        name, doing = choice.name, f"load step {choice.name.step}"
        read: list[Metadata] = []
        loadings: list[Loading] = []

        def read_all() -> None:
            for file in loadings[0].files:
                with self._shared.reading(name, file, self._patience) as fetch:
                    loadings[0].load(file, fetch)

        def read_metadata() -> None:
            read.append(within(self._patience, self._shared.read_metadata, name))

        self._try(choice, lambda attempt: attempt(name, read_metadata))
        self._team.do(doing, lambda: loadings.append(Loading(state, read[0])))
        self._try(choice, lambda attempt: attempt(name, read_all))
        return Resumed(name)

    def _holder_of(self, copy: Copy) -> int:
        """The ranks of a node share the work of serving it."""
        mates = self._layout.mates[copy.finder]
        return mates[copy.shard % len(mates)]

    def _nearest(self, copies: list[Copy]) -> Copy:
        here = (copy for copy in copies if copy.finder == self._mates[0])
        return next(here, copies[self._team.rank % len(copies)])

    def _from_nodes(self, choice: Choice, state: dict[str, Any]) -> Resumed:
        team, name, doing = self._team, choice.name, f"load step {choice.name.step}"
        own = [first for first, *_ in choice.copies if self._holder_of(first) == team.rank]
        indexes: dict[int, Index] = {}

        def read_index(copy: Copy) -> None:
            indexes[copy.shard] = self._store.read_index(copy.kind, name, copy.shard)

        def read_indexes(attempt: Callable[..., None]) -> None:
            for copy in own:
                attempt(copy, read_index, copy)

        def merge_all(each: list[dict[int, Index]]) -> tuple[Metadata, Index]:
            by_shard = {shard: index for some in each for shard, index in some.items()}
            return merge([by_shard[shard] for shard in sorted(by_shard)]), by_shard[0]

        self._try(choice, read_indexes)
        metadata, index = team.agree(doing, lambda: indexes, merge_all)

        sources = {data_name(n): self._nearest(copies) for n, copies in enumerate(choice.copies)}
        loadings: list[Loading] = []
        wanted: dict[int, list[str]] = {}  # The files, by the rank that reads them for this one.

        def plan() -> list[int]:
            loadings.append(Loading(state, metadata))
            for file in loadings[0].files:
                is_here = sources[file].finder == self._mates[0]
                holder = team.rank if is_here else self._holder_of(sources[file])
                wanted.setdefault(holder, []).append(file)
            return list(wanted.keys() - {team.rank})

        def find_askers(holders: list[list[int]]) -> list[list[int]]:
            pairs = ((asker, holder) for asker, some in enumerate(holders) for holder in some)
            return invert(pairs, team.size)

        askers = team.deal(doing, plan, find_askers)

        def read_all(attempt: Callable[..., None]) -> None:
            def visit(holder: int, read: Read) -> None:
                for file in wanted.get(holder, ()):
                    copy = sources[file]
                    attempt(copy, loadings[0].load, file, read, f"{copy.kind}/{name}")

            exchange(team, self._store.root, askers, wanted.keys() - {team.rank}, visit)
            with Files(self._store.root) as files:
                visit(team.rank, files.read)

        self._try(choice, read_all)
        parts = {copy.shard: copy.kind for copy in own}
        return Resumed(name, Held(name, len(choice.copies), parts), index)
