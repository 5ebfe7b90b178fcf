"""Orbax and zarr lose power at random moments. Each program checks what it finds as it starts."""

import contextlib
import random
import time

import pytest

from tests.safety.flusher import Flusher
from tests.safety.job_rounds import FLUSH, LONGEST_ROUND, SECONDS_TO_DISK
from tests.safety.rounds import fresh_mount, wipe
from tests.trainers.disks import TrainingDisk
from tests.trainers.jobs import Job
from tests.trainers.test_power_cuts import SEEDS

CUTS = 5
# Orbax commits by a rename, so it needs no pause to tell where a save ends.
SECONDS_BETWEEN_SAVES = {"orbax_manager": (0, 0, 0.5), "zarr_group": (0.4, 0.8)}


def save_until_cut(job, mount, disk, chance):
    """Returns the last step that `flush` or a flush-now had promised, or 0."""
    job.wait_for("saved")
    with (
        disk.power_switch(chance.random() < 0.5) as cut_power,
        contextlib.closing(Flusher(mount, chance, chance.choice([2, 1e6]))) as flusher,
    ):
        time.sleep(chance.uniform(0, LONGEST_ROUND))
        job.check()
        struck = time.monotonic()
        cut_power()
        mount.kill()
    promised = max(flusher.last_acknowledged(struck), struck - SECONDS_TO_DISK)
    return max(job.reports("saved", before=promised), default=0)


@pytest.mark.parametrize("name", SECONDS_BETWEEN_SAVES)
@pytest.mark.parametrize("kind", ["ext4", "xfs"])
@pytest.mark.parametrize("seed", SEEDS)
def test_an_array_store_opens_after_each_cut(name, kind, seed, tmp_path, ramdir):
    chance = random.Random(f"{name} {kind} {seed}")
    promised = 0
    with TrainingDisk(tmp_path, kind) as disk:
        for cut in range(CUTS + 1):
            with fresh_mount(disk.workspace, ramdir) as mount:
                mount.mount(f"flush={FLUSH}s")
                assert not mount.status()["errors"]
                pause = chance.choice(SECONDS_BETWEEN_SAVES[name])
                job = Job(name, mount.path, str(tmp_path), tmp_path, seconds_per_step=pause)
                with contextlib.closing(job):
                    job.wait_for("opened")
                    [found] = job.reports("opened")
                    assert found >= promised, "a flushed step was lost"
                    if cut < CUTS:
                        promised = max(found, save_until_cut(job, mount, disk, chance))
            wipe(ramdir)
            disk.restart()
    assert promised > 0, "nothing was at stake"
