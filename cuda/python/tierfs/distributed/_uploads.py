"""Saves go to shared storage in the background. No rank ever waits for another's upload."""

import math
import threading
import time
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from ._shards import Name, Store, data_name, index_name
from ._shared import Shared
from ._task import Standing, Task
from ._team import Team, describe
from ._transfer import Files, pieces


class Held(NamedTuple):
    """A save that is whole on the nodes."""

    name: Name
    ranks: int
    parts: dict[int, str]  # The shards that this rank answers for, each with its kind of folder.


class _Upload:
    """Each rank copies its shards, and then their indexes. Rank 0 looks until all are there."""

    def __init__(self, held: Held, store: Store, shared: Shared) -> None:
        self.held, self._store, self._shared = held, store, shared
        self.given_up = threading.Event()
        self.deadline = math.inf  # For the shards of the others to show.

    def _while_wanted(self, data: Iterable[memoryview]) -> Iterator[memoryview]:
        for piece in data:
            if self.given_up.is_set():
                raise InterruptedError("it was given up")
            yield piece

    def copy(self) -> None:
        name = self.held.name
        with Files(self._store.root) as files:
            # Rank 0 counts on what an earlier try has finished, so that is not written again.
            for shard in self._shared.missing_shards(name, self.held.parts):
                kind = self.held.parts[shard]
                index = self._store.read_index(kind, name, shard)
                data = pieces(files.read, f"{kind}/{name}/{data_name(shard)}", index.size)
                self._shared.write(name, data_name(shard), self._while_wanted(data))
                self._shared.publish(name, index_name(shard), index.to_bytes())

    def commit(self) -> None:
        began = time.monotonic()
        while missing := self._shared.missing_shards(self.held.name, range(self.held.ranks)):
            if time.monotonic() > self.deadline:
                raise TimeoutError(
                    f"shard {missing[0]} does not show here; is it the same storage on all nodes?"
                )
            if self.given_up.wait(min(0.02 + (time.monotonic() - began) / 20, 5)):
                raise InterruptedError("it was given up")
        self._shared.commit(self.held.name, self.held.ranks)


class Uploads:
    """Its attributes are the same on all ranks, since they change only by what all have learnt."""

    def __init__(
        self, team: Team, store: Store, shared: Shared, keep: int, patience: float
    ) -> None:
        self._team, self._store, self._shared = team, store, shared
        self._keep, self._patience = keep, patience
        self._current: tuple[_Upload, Task[None]] | None = None
        self.done: Name | None = None
        self.failure: str | None = None
        self.failures = 0

    @property
    def going(self) -> Name | None:
        return self._current[0].held.name if self._current else None

    def start(self, held: Held) -> None:
        upload = _Upload(held, self._store, self._shared)

        def work() -> None:
            upload.copy()
            if self._team.rank != 0:
                return
            upload.commit()
            try:
                self._shared.tidy(held.name, held.ranks, self._keep)
            except Exception as error:
                self._team.warn(f"old checkpoints stay in {self._shared.url}: {describe(error)}")

        # A call to storage that is gone may never return.
        self._current = upload, Task(work, may_be_left=True)

    def standing(self) -> Standing:
        return self._current[1].standing(self._shared.progress) if self._current else Standing()

    def learn(self, of_all: Standing) -> None:
        if self._current is None:
            return
        upload, step = self._current[0], self._current[0].held.name.step
        if of_all.failure and not upload.given_up.is_set():
            self.give_up()
            self.failure = f"step {step} did not reach {self._shared.url}: {of_all.failure}"
            self.failures += 1
            self._team.warn(f"{self.failure}. It is safe on the nodes, and will be tried again.")
        elif of_all.running == 1:
            upload.deadline = min(upload.deadline, time.monotonic() + self._patience)
        if of_all.running:
            return
        self._current = None
        if not of_all.failure:
            if self.failure:
                self._team.warn(f"{self._shared.url} works again, and has step {step}")
            self.done, self.failure = upload.held.name, None

    def give_up(self) -> None:
        if self._current:
            self._current[0].given_up.set()
