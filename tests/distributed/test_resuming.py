"""Which save the ranks resume from."""

import json
import shutil

import pytest
import torch

from tierfs.distributed import CheckpointError


def only(paths):
    (path,) = paths
    return path


def test_with_no_checkpoint_the_state_stays_as_it_is(job):
    assert job.load("ab") == (None, -1)
    assert job.warnings == []


@pytest.mark.parametrize(
    ("before", "after", "step"),
    [
        ("a", "a", 5),
        ("aabb", "aabb", 5),
        ("abc", "cab", 5),  # The ranks come back on other nodes.
        ("aaabc", "cbbaa", 5),
        ("abc", "axc", 5),  # One node is lost.
        ("aabbccd", "xxxbbcd", 5),
        ("abc", "axy", 4),  # So are a shard and its replica.
        ("ab", "xy", 4),
        ("ab", "abx", 4),  # Another number of ranks.
        ("abc", "a", 4),
    ],
)
def test_the_newest_whole_save_is_found_wherever_it_is(job, before, after, step):
    job.save(before, 1, 2, 3, 4, 5, every=2)
    assert job.load(after) == (step, step)


def test_two_replicas_outlast_two_nodes(job):
    job.save("abcd", 1, replicas=2)
    assert job.load("axyd") == (1, 1)


def test_another_number_of_ranks_takes_the_nodes_rather_than_nothing(job):
    job.save("ab", 1, 2)
    assert job.load("a") == job.load("abx") == (2, 2)


def test_shards_of_two_runs_that_reached_one_step_are_not_mixed(job):
    job.save("ab", 3, replicas=0)
    job.save("cd", 3, replicas=0, offset=100)
    assert job.load("ad") == (None, -1)
    job.save("ab", 1, every=1, replicas=0, offset=200)
    assert job.load("ad") == (1, 201)


def test_of_two_runs_that_reached_one_step_the_later_counts(job):
    job.save("ab", 3, every=1)
    job.save("ab", 3, offset=100)
    assert job.load("ab") == (3, 103)
    assert job.load("xy") == (3, 3)


def test_what_another_job_has_left_on_the_nodes_is_only_the_last_resort(job):
    job.save("ab", 90, shared=job.folder / "other")
    assert job.load("ab") == (90, 90)
    assert "saved with other shared storage" in job.warnings[0]
    job.save("xy", 5, every=1)
    assert job.load("ab") == (5, 5)
    job.shared.rename(job.folder / "away")
    job.shared.touch()
    assert job.load("ab") == (None, -1)


def test_saving_goes_on_after_a_load_has_had_to_go_back(job):
    def work(rank):
        rank.save(saver := rank.open(every=2), 7, 8, 10)
        rank.save(saver, 11)
        if rank.number == 0:
            for folder in [job.shared, *job.folder.glob("[ab]/run/*")]:
                for data in folder.glob("step-1[01]-*/*.distcp"):
                    data.unlink()
        assert rank.load(saver) == (8, 8)
        rank.save(saver, 9)

    job.run("aabb", work)
    assert job.load("aabb") == (9, 9)


def test_an_unfinished_checkpoint_on_shared_storage_is_not_chosen(job):
    job.save("ab", 1, 2, every=1)
    only(job.shared.glob("step-2-*/.metadata")).unlink()
    assert job.load("xy") == (1, 1)


@pytest.mark.parametrize("damage", ["cut", "zeroed", "index"])
def test_a_damaged_shard_gives_way_to_its_replica_and_then_to_an_older_save(job, damage):
    def spoil(folder):
        data = only(folder.glob("step-2-*/__0_0.distcp"))
        size = data.stat().st_size
        if damage == "index":
            data.with_suffix(".json").write_text('{"version": 1, "ra')
        else:
            data.write_bytes(bytes(size) if damage == "zeroed" else data.read_bytes()[:-1])

    job.save("ab", 1, 2)
    spoil(job.local("a") / "shards")
    assert job.load("ab") == (2, 2)
    spoil(job.local("b") / "replicas")
    assert job.load("ab") == (1, 1)
    assert any("cannot read step 2" in line for line in job.warnings) == (damage == "zeroed")


def refusal(job, nodes, change=lambda state: None):
    def work(rank):
        change(state := rank.state(0))
        with pytest.raises(CheckpointError) as raised:
            rank.open().load(state)
        return str(raised.value)

    (message,) = set(job.run(nodes, work))
    return message


def test_a_checkpoint_that_cannot_be_read_is_an_error_and_no_fresh_start(job):
    job.save("ab", 1, every=1)
    only(job.shared.glob("step-1-*/__1_0.distcp")).unlink()
    assert "there is no other checkpoint" in refusal(job, "xy")


def test_a_state_that_does_not_fit_is_an_error(job):
    job.save("ab", 1, 2, every=1)
    for nodes in ("ab", "xy"):
        message = refusal(job, nodes, lambda state: state.update(more=torch.ones(1)))
        assert "step 2" in message and "Missing key" in message


def test_the_save_of_a_newer_release_is_refused(job):
    job.save("ab", 1, 2)
    index = only(job.local("b").glob("shards/step-2-*/__1_0.json"))
    index.write_text(json.dumps({**json.loads(index.read_text()), "version": 2, "more": 1}))
    assert "rank 1: NewerFormat: a newer tierfs" in refusal(job, "ab")


def test_the_count_of_saves_goes_on_and_a_lost_upload_is_made_up_for(job):
    def go_on(rank):
        saver = rank.open(every=3, keep=9)
        step, _ = rank.load(saver)
        rank.save(saver, step + 1)

    job.save("ab", 1, 2, 3, every=3)
    shutil.rmtree(job.shared)
    for _ in range(3):
        job.run("ab", go_on)
    assert job.shared_steps() == [4, 6]


def test_a_run_with_nothing_left_to_do_uploads_the_last_save(job):
    def finish(rank):
        with rank.open() as saver:
            rank.load(saver)
        return saver.shared_step

    job.save("abc", 1, 2)
    assert job.run("xca", finish) == [2, 2, 2]
    assert job.load("yz") == (2, 2)
