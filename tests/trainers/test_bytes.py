"""What reaches the disk of the workspace, and the system disk, which has TMPDIR."""

import json

import pytest

from tests.safety.rounds import fresh_mount
from tests.support.mounts import TIMEOUT, run
from tests.trainers import jobs
from tests.trainers.disks import TrainingDisk
from tests.trainers.progress import STEPS_PER_SAVE, Progress

SAVES = 30
MB = 1_000_000


@pytest.fixture
def measure(tmp_path, ramdir, record_property):
    """Trains on two new disks. Returns the bytes that reached each of them."""

    def measure(name, way):
        folder = tmp_path / way.replace(" ", "-")
        progress = Progress(folder / "progress")
        with (
            TrainingDisk(folder / "work", "ext4") as work,
            TrainingDisk(folder / "system", "ext4") as system,
            fresh_mount(work.workspace, ramdir) as mount,
        ):
            before = work.written_bytes(), system.written_bytes()
            # timeout(1) ends the children too.
            words = ["timeout", "--kill-after=5", 2 * TIMEOUT, "env", f"TMPDIR={system.workspace}"]
            if way == "tierfs run":
                words += jobs.tierfs_run(work.workspace, f"ramdir={ramdir}")
            elif way == "mount.tierfs":
                mount.mount()
            words += [*jobs.command(name), work.workspace, SAVES * STEPS_PER_SAVE, progress.log]
            run(*words, "--write-back", work.root, system.root, timeout=None)
            if way == "mount.tierfs":
                mount.unmount()
            reached = work.written_bytes() - before[0], system.written_bytes() - before[1]
            written = None
            if way != "bare disk":
                wear = json.loads(run("tierfs", "wear", "--json", work.workspace).stdout)
                written = wear["written_bytes"]
        assert len(progress.reports("saved")) == SAVES
        record_property("bytes", (f"{name}, {way}", written, *reached))
        return reached

    return measure


@pytest.mark.parametrize("name", jobs.TRAINERS)
def test_only_the_last_checkpoints_reach_a_disk(name, measure):
    bare, _ = measure(name, "bare disk")
    work, system = measure(name, "tierfs run")
    assert 10 * MB < work < bare / 10
    assert system < MB


def test_without_run_lightning_writes_each_checkpoint_to_the_system_disk(measure):
    work, system = measure("lightning_fit", "mount.tierfs")
    assert system > 10 * work


def test_a_study_is_written_through(measure):
    bare, _ = measure("study", "bare disk")
    work, _ = measure("study", "tierfs run")
    assert 0.9 * bare < work < 1.25 * bare
