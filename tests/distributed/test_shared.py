"""What reaches shared storage, and what happens when that is slow or absent."""

import os
import threading

import pytest
import torch
import torch.distributed as dist
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save

from tests.distributed.ranks import whole_state
from tierfs.distributed._shared import Shared

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


@pytest.mark.parametrize("form", ["{}", "{}/", "file://{}"])
def test_every_kth_save_and_the_last_are_plain_checkpoints_and_old_ones_go(job, form):
    def work(rank):
        with rank.open(every=2, keep=3, shared=form.format(job.shared)) as saver:
            rank.save(saver, *range(10, 100, 10))
        return saver.shared_step, saver.shared_error, rank.warnings

    job.shared = job.folder / "run [1]*"
    (job.shared / "step-5-1").mkdir(parents=True)  # An upload that was cut short.
    (job.shared / "step-5-1" / "__0_0.distcp").touch()
    (job.shared / "notes").touch()
    assert job.run("abc", work) == [(90, None, [])] * 3
    assert job.steps_in(job.shared) == job.shared_steps() == [60, 80, 90]
    assert (job.shared / "notes").exists()
    (last,) = job.shared.glob("step-90-*")
    assert sorted(os.listdir(last)) == [".metadata", *(f"__{n}_0.distcp" for n in range(3))]
    # What all the ranks have is there once.
    assert sum(path.stat().st_size for path in last.iterdir()) < 3.3 * 301 * 70 * 4

    state = whole_state(0)
    torch.distributed.checkpoint.load(state, checkpoint_id=last)
    dcp_to_torch_save(last, job.folder / "whole.pt")
    for found in (state, torch.load(job.folder / "whole.pt")):
        torch.testing.assert_close(found, whole_state(90), rtol=0, atol=0)


def test_a_run_that_starts_afresh_removes_no_later_step(job):
    job.save("ab", 50, every=1)
    job.save("ab", 1, 2, 3, 4, every=1)
    assert job.shared_steps() == [3, 4, 50]
    assert job.steps_in(job.local("a") / "shards") == [3, 4, 50]


def test_absent_storage_is_reported_and_tried_again(job):
    def work(rank):
        saver = rank.open(every=3)
        assert rank.load(saver) == (None, -1) and "cannot list" in saver.shared_error
        rank.save(saver, 1, 2, 3, 4)
        assert saver.shared_step is None and "NotADirectoryError" in saver.shared_error
        dist.barrier()
        if rank.number == 0:
            job.shared.unlink()
        rank.save(saver, 5)
        return rank.warnings

    job.shared.touch()
    said = job.run("ab", work)[0]
    assert "Going on without the checkpoints" in said[0] and "step 3 did not reach" in said[1]
    assert job.shared_steps() == [5]


def test_close_says_so_if_the_last_save_cannot_be_uploaded(job):
    def work(rank):
        rank.save(saver := rank.open(), 1)
        return saver.close(), rank.warnings[-1:]

    job.shared.touch()
    (closed, (said,)), other = job.run("ab", work)
    assert (closed, other) == (False, (False, []))
    assert "step 1, is only on the nodes" in said and "NotADirectoryError" in said
    assert job.load("ab") == (1, 1)


def hang_writes(until):
    write = Shared.write
    Shared.write = lambda *arguments: (until.wait(), write(*arguments))


def test_slow_storage_is_skipped_and_then_gets_the_newest_save(job):
    def work(rank):
        recovers = threading.Event()
        if rank.number == 1:
            hang_writes(recovers)
        saver = rank.open(every=2, keep=9)
        for step in range(1, 7):
            saver.save(rank.state(step), step)
            rank.settle(saver, uploads=False)
        assert job.shared_steps() == []
        assert job.steps_in(rank.local / "shards") == [2, 5, 6]
        dist.barrier()
        recovers.set()
        rank.settle(saver)
        rank.save(saver, 7)
        return rank.warnings

    said = job.run("ab", work)[0]
    assert len(said) == 2 and "still busy with step 2, so step 4 is skipped" in said[0]
    assert job.shared_steps() == [2, 7]


def test_storage_that_never_answers_holds_up_neither_load_nor_close_for_long(job):
    def work(rank):
        Shared._list = lambda *_: threading.Event().wait()
        saver = rank.open(every=1, shared_timeout=0.5)
        assert rank.load(saver) == (1, 1)
        saver.save(rank.state(2), 2)
        return saver.close(), rank.warnings

    job.save("ab", 1)
    closed, said = job.run("ab", work)[0]
    assert not closed and "no answer in 0.5 s" in said[0] and "does not answer" in said[1]


def test_storage_that_hangs_in_a_load_gives_way_to_an_older_save_on_the_nodes(job):
    job.save("ab", 1)
    job.save("cd", 2, every=1)
    (data,) = job.shared.glob("step-2-*/__1_0.distcp")
    data.unlink()
    os.mkfifo(data)
    assert job.load("ab", shared_timeout=2) == (1, 1)
    assert "no answer in 2 s" in job.warnings[0]


def test_storage_that_is_not_the_same_on_all_nodes_is_found_out(job):
    def work(rank):
        saver = rank.open(every=1, shared=job.shared / str(rank.number), shared_timeout=0.2)
        saver.save(rank.state(1), 1)
        while not saver.shared_error:
            saver.save(rank.state(2), 2)
        return saver.shared_error

    assert "is it the same storage on all nodes?" in job.run("ab", work)[1]
    assert not list(job.shared.glob("*/*/.metadata"))


def test_another_try_leaves_alone_the_shards_that_are_there(job):
    def work(rank):
        written, write = [], Shared.write

        def fail_once(self, name, file, pieces):
            written.append(file)
            if written.count(".metadata.part") == 1 and file == ".metadata.part":
                raise OSError("not now")
            write(self, name, file, pieces)

        Shared.write = fail_once
        rank.save(saver := rank.open(), 1)
        return saver.close(), written.count(f"__{rank.number}_0.distcp")

    assert job.run("ab", work) == [(True, 1)] * 2
    assert job.load("x") == (1, 1)
