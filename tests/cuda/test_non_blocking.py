"""A non-blocking save has the state as it was at the call, and arrives in its turn."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tierfs
from tests.cuda.states import LARGE, MIB, SMALL, step_in, step_of, version
from tests.safety.files import names
from tests.support.mounts import TIMEOUT


@pytest.mark.parametrize("save", [tierfs.save, tierfs.save_file])
def test_all_state_may_change_as_soon_as_it_returns(model, device, save):
    load = torch.load if save is tierfs.save else tierfs.load_file
    state = version(0, 32 * MIB, device)
    state["moments"] = state["moments"].cpu()
    for step in range(4):
        future = save(state, model, non_blocking=True)
        for tensor in state.values():
            tensor.add_(1)
        assert future.result(TIMEOUT) is None
        assert step_of(load(model)) == step
    tierfs.flush(model)


def test_plain_values_may_change_as_soon_as_it_returns(model):
    state = version(1) | {"step": 1}
    future = tierfs.save(state, model, non_blocking=True)
    state.clear()
    future.result(TIMEOUT)
    assert step_in(model) == 1


def test_the_last_save_of_a_path_wins_however_small(model, device):
    for first in range(0, 12, 2):
        earlier = tierfs.save(version(first, 32 * MIB, device), model, non_blocking=True)
        tierfs.save(version(first + 1, SMALL), model)
        earlier.result(TIMEOUT)
        assert step_in(model) == first + 1


def test_a_marker_appears_only_after_the_saves_that_were_started_before_it(mount, device):
    for step in range(3):
        shards = [mount.path / f"{step}-{shard}.pt" for shard in range(6)]
        futures = [
            tierfs.save(version(step, LARGE, device), shard, non_blocking=True) for shard in shards
        ]
        tierfs.save("done", mount.path / "marker")
        assert [step_in(shard) for shard in reversed(shards)] == [step] * 6
        assert [future.result(TIMEOUT) for future in futures] == [None] * 6


def test_flush_waits_for_saves_under_way(mount, model, device):
    future = tierfs.save(version(1, 32 * MIB, device), model, non_blocking=True)
    tierfs.flush(model)
    assert step_in(mount.disk / model.name) == 1
    assert not future.cancel() and future.result(TIMEOUT) is None


def test_a_failed_commit_is_in_the_future_and_the_log_and_stops_no_later_save(mount, model, caplog):
    # The daemon's own folder looks absent, so only the rename finds that the name is taken.
    future = tierfs.save(version(1), mount.path / ".tierfs", non_blocking=True)
    later = tierfs.save(version(2), model, non_blocking=True)
    with pytest.raises(OSError, match=r"cannot save .*\.tierfs"):
        future.result(TIMEOUT)
    assert "a save failed" in caplog.text
    later.result(TIMEOUT)
    assert names(mount.path) == [model.name] and step_in(model) == 2


def test_several_threads_save_at_once(mount, model, device):
    def trainer(rank):
        futures = [
            tierfs.save(version(rank * 10 + step, LARGE, device), path, non_blocking=True)
            for step in range(5)
            for path in (mount.path / f"rank{rank}.pt", model)
        ]
        return [future.result(TIMEOUT) for future in futures]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(trainer, range(4))) == [[None] * 10] * 4
    tierfs.flush(mount.path)
    assert [step_in(mount.disk / f"rank{rank}.pt") for rank in range(4)] == [4, 14, 24, 34]
    assert step_in(mount.disk / model.name) in (4, 14, 24, 34)


def test_flush_tells_once_of_a_save_that_failed_unseen(mount, model):
    tierfs.save(version(1), mount.path / ".tierfs", non_blocking=True)
    tierfs.save(version(2), model, non_blocking=True)
    tierfs.flush(model)
    with pytest.raises(PermissionError, match=r"the last save of .*\.tierfs failed"):
        tierfs.flush(mount.path)
    tierfs.flush(mount.path)


def test_a_cpu_tensor_that_another_thread_keeps_changing_is_saved_and_flushed(mount, model):
    weights, stop = torch.zeros(4 * MIB), threading.Event()

    def hogwild():
        while not stop.is_set():
            weights.add_(1)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(hogwild)
        try:
            for step in range(5):
                tierfs.save(weights, mount.path / f"{step}.pt")
        finally:
            stop.set()
    tierfs.flush(mount.path)
    assert len(names(mount.disk)) == 5
