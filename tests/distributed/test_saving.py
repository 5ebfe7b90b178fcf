"""Saves, failures in them, and what stays on the nodes."""

import os
import signal
import threading
import time
import warnings

import pytest
import torch
import torch.distributed as dist

import tierfs
from tierfs.distributed import Checkpointer, CheckpointError, _replicas
from tierfs.distributed._shards import Store


def test_one_process_needs_no_group_and_saves_direct(mount, tmp_path):
    model, other = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)
    before = tierfs.counters().direct_saves
    with tierfs.distributed.Checkpointer(f"{mount.path}/run/", tmp_path / "shared") as saver:
        saver.save({"model": model, "epoch": 7}, 0)
        state = {"model": other, "epoch": 0}
        assert saver.load(state) == 0
    assert tierfs.counters().direct_saves == before + 1
    assert state == {"model": other, "epoch": 7} and other.weight.equal(model.weight)
    assert saver.close() and saver.shared_step == 0
    with pytest.raises(ValueError, match="closed"):
        saver.save(state, 1)
    tierfs.release()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"every": 0}, "every must be at least 1"),
        ({"keep": 0}, "keep must be at least 1"),
        ({"replicas": -1}, "replicas must be at least 0"),
        ({"local": "s3://bucket"}, "local must be a folder"),
        ({"shared": "nowhere://bucket"}, "nowhere"),
    ],
)
def test_bad_arguments_are_named(tmp_path, options, cause):
    with pytest.raises(CheckpointError, match=cause):
        Checkpointer(**{"local": tmp_path / "local", "shared": tmp_path / "shared", **options})


def test_a_folder_that_is_on_no_mount_works_with_one_warning(job):
    def work(rank):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            rank.save(saver := rank.open(), 1, 2)
            assert rank.load(saver) == (2, 2)
        return [(each.category, each.filename.endswith("ranks.py")) for each in caught]

    assert job.run("a--", work) == [[(tierfs.SlowPathWarning, True)], [], []]


def test_only_the_last_two_saves_stay_and_nothing_reaches_the_disk(job):
    (job.local("a") / "shards" / "step-of-mine").mkdir(parents=True)
    job.save("aabb", *range(1, 7))
    for node in "ab":
        assert job.steps_in(job.local(node) / "replicas") == [5, 6]
        status = job.mounts[node].status()
        assert (status["flushed_bytes"], status["held_back"]) == (0, [])
    assert job.steps_in(job.local("b") / "shards") == [5, 6]
    assert (job.local("a") / "shards" / "step-of-mine").exists()


def test_slow_replicas_stall_no_save_and_the_last_replicated_one_stays(job):
    def work(rank):
        rank.save(saver := rank.open(), 1)
        _replicas.write_file = lambda *_: threading.Event().wait()
        for step in range(2, 6):
            saver.save(rank.state(step), step)

    job.run("ab", work)
    assert job.steps_in(job.local("a") / "shards") == [1, 2, 4, 5]
    assert job.load("ab") == (5, 5)
    assert job.load("ax") == (1, 1)


def test_a_replica_that_is_stuck_beyond_the_timeout_does_not_end_the_saving(job):
    def work(rank):
        saver = rank.open(timeout=5)
        if rank.number == 1:
            _replicas.write_file = lambda *_: threading.Event().wait()
        saver.save(rank.state(1), 1)
        if rank.number == 0:
            saver._replicas.wait()
        dist.barrier()
        saver.save(rank.state(2), 2)

    job.run("ab", work)
    assert job.load("ab") == (2, 2)


def test_a_replica_is_finished_though_the_trainer_destroys_its_group(job):
    def work(rank):
        destroyed, write = threading.Event(), _replicas.write_file
        _replicas.write_file = lambda *arguments: (destroyed.wait(), write(*arguments))
        (saver := rank.open()).save(rank.state(1), 1)
        dist.destroy_process_group()
        destroyed.set()
        saver._replicas.wait()

    job.run("ab", work)
    assert job.load("xb") == (1, 1)


def test_a_replica_that_fails_is_reported_and_the_next_one_works(job):
    def work(rank):
        def fail(*_):
            raise OSError("no room")

        rank.save(saver := rank.open(), 1)
        with pytest.MonkeyPatch.context() as patch:
            if rank.number == 1:
                patch.setattr(_replicas, "write_file", fail)
            rank.save(saver, 2, 3)
        rank.save(saver, 4)
        return rank.warnings

    assert "step 2 has no replica: rank 1: OSError: no room" in job.run("ab", work)[0][0]
    assert job.steps_in(job.local("a") / "shards") == [1, 3, 4]
    assert job.load("xb") == (4, 4)


class Moody:
    def state_dict(self):
        raise KeyError("not today")

    def load_state_dict(self, state):
        pass


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("state_dict", "rank 2: KeyError: 'not today'"),
        ("pickle", "pickle"),
        ("disk", "rank 2: OSError: [Errno 28]"),
        ("step", "rank 2: it tries to save step 3 instead"),
        ("back", "rank 0 and 3 more: ValueError: the step must be at least 1"),
    ],
)
def test_a_failure_on_one_rank_fails_the_save_for_all_and_the_next_one_works(job, how, cause):
    def no_room(*_):
        raise OSError(28, "No space left on device")

    def work(rank):
        rank.save(saver := rank.open(), 1)
        state, step = rank.state(2), 0 if how == "back" else 2
        with pytest.MonkeyPatch.context() as patch, pytest.raises(CheckpointError) as raised:
            if rank.number == 2 and how in ("state_dict", "pickle"):
                state["own"] = Moody() if how == "state_dict" else threading.Lock()
            if rank.number == 2 and how == "disk":
                patch.setattr(Store, "finish", no_room)
            saver.save(state, step + (rank.number == 2 and how == "step"))
        assert rank.load(saver) == (1, 1)
        rank.save(saver, 4, 5)
        return str(raised.value)

    assert all(cause in message for message in job.run("aabb", work))
    for node in "ab":
        assert job.steps_in(job.local(node) / "shards") == [4, 5]
        job.mounts[node].unmount()
        job.mounts[node].mount()
    assert job.load("aabb") == (5, 5)


@pytest.mark.parametrize("victim", [0, 2, 3])
def test_a_rank_that_dies_in_a_save_fails_it_for_those_that_live_on(job, victim):
    def work(rank):
        rank.save(saver := rank.open(), 1, 2)
        if rank.number == victim:
            Store.finish = lambda *_: os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(CheckpointError) as raised:
            saver.save(rank.state(3), 3)
        # None of them may depend on another's exit.
        (job.folder / f"raised-{rank.number}").touch()
        while len(list(job.folder.glob("raised-*"))) < 3:
            time.sleep(0.01)
        return str(raised.value)

    messages = job.run("aabb", work)
    assert messages.pop(victim) is None
    assert all(f"rank {victim}: it does not answer" in message for message in messages)
    for node in "ab":
        job.mounts[node].unmount(check=False)
        job.mounts[node].mount()
    assert job.load("aabb") == (2, 2)


def test_a_rank_that_never_comes_fails_the_save_after_the_timeout(job):
    def work(rank):
        dist.barrier()
        saver = rank.open(timeout=5)
        if rank.number == 0:
            with pytest.raises(CheckpointError, match="rank 1: it does not answer"):
                saver.save(rank.state(1), 1)
        dist.barrier()
        return True

    assert job.run("ab", work) == [True, True]


def test_the_state_may_change_its_shape_between_saves(job):
    def work(rank):
        saver, key = rank.open(), f"of-{rank.number}"
        for step in (1, 2, 3):
            saver.save({key: torch.full((step if rank.number else 1,), step), "n": step}, step)
        state = {"of-0": torch.zeros(1), "of-1": torch.zeros(3), "n": 0}
        return saver.load(state), state["of-0"].tolist(), state["of-1"].tolist(), state["n"]

    assert job.run("ab", work) == [(3, [3], [3, 3, 3], 3)] * 2
