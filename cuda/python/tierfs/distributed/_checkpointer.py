"""When to save where, and what may be removed."""

import operator
import os
import time
from collections.abc import Mapping
from pathlib import Path
from types import TracebackType
from typing import Any

from torch.distributed.checkpoint.stateful import Stateful

from .._library import is_on_mount, saving, warn_once
from ._layout import Layout, Place
from ._replicas import Replicas, Sizes
from ._resuming import Resuming
from ._shards import OWN, Name, Store
from ._shared import Shared
from ._task import Standing
from ._team import Team
from ._uploads import Held, Uploads
from ._writing import Writing

_LAST_TRIES = 3  # Of the last upload, a second or more apart.

# Of the replicas, and of the upload.
Standings = tuple[Standing, Standing]


def _at_least(least: int, name: str, value: int) -> int:
    if operator.index(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return operator.index(value)


def _plain(state: Mapping[str, Any]) -> dict[str, Any]:
    """In one order on all ranks, since a `state_dict` may run collectives."""
    return {
        key: state[key].state_dict() if isinstance(state[key], Stateful) else state[key]
        for key in sorted(state)
    }


def _unite(each: list[Standings]) -> Standings:
    replicas, uploads = zip(*each, strict=True)
    return Standing.of_all(replicas), Standing.of_all(uploads)


class Checkpointer:
    """Saves to each node's `local` folder, which should be on a tierfs mount.

    In the background, each shard also goes to `replicas` other nodes, and every Kth save, and the
    last, to `shared`: a path or a URL for fsspec, which gets `storage_options`. `keep` checkpoints
    stay there. A rank waits `timeout` seconds for another. `load` and `close` wait
    `shared_timeout` seconds for shared storage that gets nowhere, and `save` never waits for it.

    Every rank makes the same calls in the same order, from one thread. If one of them fails, all
    raise CheckpointError.
    """

    def __init__(
        self,
        local: str | os.PathLike[str],
        shared: str | os.PathLike[str],
        every: int = 10,
        *,
        replicas: int | None = None,
        keep: int = 2,
        timeout: float = 600,
        shared_timeout: float = 60,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        team = self._team = Team(timeout)
        self._patience = min(shared_timeout, timeout / 2)  # The others wait for rank 0 meanwhile.

        def prepare() -> tuple[Place, bool]:
            if "://" in os.fspath(local):
                raise ValueError(f"local must be a folder on the node, not {local}")
            self._every = _at_least(1, "every", every)
            _at_least(1, "keep", keep)
            _at_least(0, "replicas", replicas or 0)
            self._shared = Shared(os.path.expanduser(shared), storage_options or {})
            self._store = Store(Path(local).expanduser().absolute())
            return Place.of(self._store.root), is_on_mount(self._store.root / OWN)

        found, self._first_stamp = team.agree(
            f"start with {every=} and {replicas=}",
            prepare,
            lambda each: (each, time.time_ns() // 1000),
        )
        self._layout = Layout([place for place, _ in found])
        others = len(self._layout.nodes) - 1
        if (replicas or 0) > others:
            team.warn(f"{replicas=} needs more nodes, so each shard gets {others} of them")
        count = min(1 if replicas is None else replicas, others)
        self._replicas = Replicas(team, self._store, self._layout, count)
        self._uploads = Uploads(team, self._store, self._shared, keep, self._patience)
        self._writing = Writing(team, self._store, self._shared.job)

        self._next_stamp = self._first_stamp
        self._newest: Held | None = None
        self._unreplicated: dict[int, Sizes] | None = None  # If the newest has yet to go.
        self._step = self._due_step = -1
        self._number = 0
        self._is_closed = False
        plain = [rank for rank, (_, is_mounted) in enumerate(found) if not is_mounted]
        if plain and team.rank == 0:
            warn_once(
                f"{found[plain[0]][0].folder} is not on a tierfs mount for rank {plain[0]}, "
                "so every save waits for that disk, and wears it"
            )

    @property
    def shared_step(self) -> int | None:
        """The last step that this job has put on shared storage, or has found there. It is brought
        up to date by `save` and `close`."""
        return self._uploads.done.step if self._uploads.done else None

    @property
    def shared_error(self) -> str | None:
        """Why the last upload has failed, or `load` could not look there. None after a success."""
        return self._uploads.failure

    def _standings(self) -> Standings:
        return self._replicas.standing(), self._uploads.standing()

    def _learn(self, standings: Standings) -> None:
        self._replicas.learn(standings[0])
        self._uploads.learn(standings[1])

    def _check_open(self) -> None:
        if self._is_closed:
            raise ValueError("tierfs: the Checkpointer is closed")

    def _is_old(self, name: Name) -> bool:
        """A save stays until a later one is as safe, and while it is being copied."""
        newest = self._newest.name if self._newest else None
        safest = self._replicas.done if self._replicas.count else newest
        if name in (newest, safest, self._replicas.going, self._uploads.going):
            return False
        is_own = self._first_stamp <= name.stamp < self._next_stamp
        return is_own or (safest is not None and name < safest)

    def _remove_old(self) -> None:
        # Its own first, so that the next save can have that file's slot.
        self._store.remove_shard(self._team.rank, self._is_old)
        if self._layout.mates[self._team.rank][0] == self._team.rank:
            self._store.remove(self._is_old)

    def _send_on(self, newest: Held, is_due: bool) -> None:
        if self._unreplicated is not None and self._replicas.going is None:
            self._replicas.start(newest.name, self._unreplicated)
            self._unreplicated = None
        if is_due and self._uploads.going is None:
            self._uploads.start(newest)

    def save(self, state: Mapping[str, Any], step: int) -> None:
        """Takes a state as `dcp.save` does. Returns once every rank's shard is on its node."""
        self._check_open()
        team, doing = self._team, f"save step {step}"

        def prepare() -> tuple[bool, Standings]:
            _at_least(max(self._step, 0), "the step", step)
            return self._writing.take(_plain(state)), self._standings()

        def unite(each: list[tuple[bool, Standings]]) -> tuple[bool, Standings]:
            return all(fits for fits, _ in each), _unite([standings for _, standings in each])

        def write() -> Sizes:
            with saving(self._store.root / OWN):
                self._remove_old()
                return self._writing.write(name, self._number + 1, due_step)

        try:
            fits, standings = team.agree(doing, prepare, unite)
            self._learn(standings)
            if not fits:
                self._writing.divide(doing)
            name = Name(operator.index(step), self._next_stamp)
            is_kth = (self._number + 1) % self._every == 0
            due_step = name.step if is_kth else self._due_step
            sizes = team.deal(doing, write, self._replicas.deal_sizes)
        finally:
            self._next_stamp += 1
            self._writing.let_go()

        self._newest = Held(name, team.size, {team.rank: OWN})
        self._step, self._due_step, self._number = name.step, due_step, self._number + 1
        self._unreplicated = sizes if self._replicas.count else None
        if is_kth and (going := self._uploads.going):
            team.warn(
                f"{self._shared.url} is still busy with step {going.step}, so step {step} is "
                "skipped. A later one will follow."
            )
        done = self._uploads.done
        self._send_on(self._newest, is_kth or due_step > (done.step if done else -1))

    def load(self, state: dict[str, Any]) -> int | None:
        """Fills the state as `dcp.load` does, from the newest save that is whole anywhere. Returns
        its step, or None if there is none, and the state is then as it was."""
        self._check_open()
        team = self._team
        while self._replicas.going:  # It has the channels that loading needs.
            self._replicas.wait()
            self._learn(team.agree("load", self._standings, _unite))
        resuming = Resuming(team, self._layout, self._store, self._shared, self._patience)
        self._uploads.failure = resuming.shared_error
        if not (choice := resuming.choose()):
            return None
        plain: dict[str, Any] = {}

        def hand_over() -> None:
            for key, value in plain.items():
                if isinstance(state[key], Stateful):
                    state[key].load_state_dict(value)
                else:
                    state[key] = value

        team.do("load", lambda: plain.update(_plain(state)))
        name, self._newest, index = resuming.load(choice, plain)
        team.do(f"load step {name.step}", hand_over)
        self._step, self._unreplicated, self._replicas.done = name.step, None, None
        # All before counts as an earlier run's, whose clock may have been ahead.
        self._first_stamp = self._next_stamp = max(self._next_stamp, name.stamp + 1)
        self._number, self._due_step = (index.number, index.due_step) if index else (0, -1)
        self._uploads.done = max((old for old in resuming.on_shared if old <= name), default=None)
        return name.step

    def _finish(self, newest: Held) -> None:
        """Sends the last save on, and waits for as long as that gets anywhere."""
        most_failures = self._uploads.failures + _LAST_TRIES
        last_seen: tuple[object, float] = (None, 0)

        def judge(each: list[Standings]) -> tuple[Standings, bool]:
            nonlocal last_seen
            standings = _unite(each)
            if standings[1] != last_seen[0]:
                last_seen = standings[1], time.monotonic()
            return standings, time.monotonic() > last_seen[1] + self._patience

        while True:
            failures = self._uploads.failures
            standings, is_stuck = self._team.agree("close", self._standings, judge)
            self._learn(standings)
            may_retry = self._uploads.failures < most_failures
            if may_retry and self._uploads.failures > failures:
                time.sleep(1)
            self._send_on(newest, may_retry and self._uploads.done != newest.name)
            if not self._replicas.going and (is_stuck or not self._uploads.going):
                return
            time.sleep(0.02)

    def close(self) -> bool:
        """Waits until the last save is on shared storage. False, after a warning, if it cannot be
        put there. It stays on the nodes either way."""
        if not self._is_closed:
            self._is_closed = True
            try:
                if self._newest:
                    self._finish(self._newest)
                self._team.do("close", self._remove_old)
                self._team.disband()
            finally:
                self._uploads.give_up()
            if not self._is_all_shared():
                is_stuck = self._uploads.going is not None
                cause = f"{self._shared.url} does not answer" if is_stuck else self.shared_error
                self._team.warn(
                    f"the last save, of step {self._step}, is only on the nodes: {cause}"
                )
        return self._is_all_shared()

    def _is_all_shared(self) -> bool:
        return self._newest is None or self._uploads.done == self._newest.name

    def __enter__(self) -> "Checkpointer":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.close()
        else:
            # The other ranks may be anywhere, so this one must not wait for them.
            self._is_closed = True
            self._uploads.give_up()
