"""Whole runs: the writes that the policy saves, and training over a slow disk."""

import time
from contextlib import ExitStack

from ..commands import BenchError, Word, run
from ..filesystems import BOTH, EXT4, TIERFS, TMPFS, mount_tierfs
from ..results import Result, at_most, times_less
from ..rig import HARD_DISK_BYTES_PER_SECOND, MODEL_BYTES, Rig, Settings, new_rig
from ..throttle import throttled

_SAVES, _INTERVAL, _DAY = 1100, 100, 86400
_SCALE = 10
_BUDGET = 5 << 30
_HARD_DISK_IOPS = 100
_STEPS, _STEP_SECONDS = 30, 2


def _replay(rig: Rig, size: int, *options: Word) -> tuple[list[int], int]:
    """The device's count after each interval, and after the unmount."""
    places = rig.new_backing(TIERFS), rig.ram, f"/sys/block/{rig.disk.device.name}/stat"
    shape = f"--saves={_SAVES}", f"--bytes={size}", f"--interval={_INTERVAL}"
    *lines, total = run(rig.programs / "tierfs-replay", *places, *shape, *options).splitlines()
    return [int(line.split()[1]) for line in lines], int(total)


def long_run(settings: Settings) -> list[Result]:
    """faceswap's 275,000 iterations: 1,100 saves of a model and its state, one every 100 s,
    replayed on the engine with a fake clock. The model and the budget are a tenth of their sizes.
    The bytes are the device's own count, metadata included.
    The budget's day leaves out the unmount."""
    if not settings.among(TIERFS):
        return []
    size, budget = (settings.scaled(amount // _SCALE) for amount in (MODEL_BYTES, _BUDGET))
    with new_rig(settings, disk_mib=1024) as rig:
        _, total = _replay(rig, size)
        counts, _ = _replay(rig, size, f"--budget={budget}")
    starts = [0] * (_DAY // _INTERVAL) + counts
    in_a_day = {
        TIERFS.name: float(max(end - start for start, end in zip(starts, counts, strict=False)))
    }
    in_all: dict[str, float] = {TIERFS.name: total}
    fewer = times_less(17, in_all, _SAVES * size, "fewer than were written")
    return [
        Result(f"To disk over {_SAVES:,} saves of {size / 1e6:g} MB", "B", in_all, [fewer]),
        Result(
            f"The most in any 24 hours, with a budget of {budget / 2**20:g} MiB",
            "B",
            in_a_day,
            [at_most(1, in_a_day, budget, "the budget")],
        ),
    ]


def hard_disk(settings: Settings) -> list[Result]:
    """A cgroup limits the writer, and tierfs's daemon, to 80 MB/s and 100 writes a second. The loop
    waits 2 s and saves, 30 times, from a fresh mount with `flush=15s`. Its time is that of the
    waits and the saves. The row fails unless the device's counter shows flushes during the loop."""
    size = settings.scaled(MODEL_BYTES)
    limit = settings.scaled(HARD_DISK_BYTES_PER_SECOND)
    shape = f"--bytes={size}", f"--count={_STEPS}", f"--pause={_STEP_SECONDS}"
    seconds: dict[str, float] = {}
    with (
        new_rig(settings, disk_mib=3072) as rig,
        throttled(rig.disk, limit, _HARD_DISK_IOPS) as launcher,
    ):
        for peer in settings.among(*BOTH, TMPFS, EXT4):
            with ExitStack() as stack:
                folder = rig.new_backing(peer)
                if peer in BOTH:
                    options = "flush=15s,ram=3G"
                    stack.enter_context(mount_tierfs(rig.programs, folder, launcher, options, peer))
                load = rig.programs / "tierfs-load", "rewrite", folder / "model"
                before, start = rig.disk.written_bytes(), time.perf_counter()
                saves = run(*launcher, *load, *shape, timeout=600)
                written = rig.disk.written_bytes() - before
                most = limit * (time.perf_counter() - start)
                if peer in BOTH and not 2 * size <= written <= most:
                    raise BenchError(f"{written} bytes reached the disk during the loop")
                seconds[peer.name] = _STEPS * _STEP_SECONDS + sum(map(float, saves.split()))
            rig.disk.sync()
    check = at_most(1.05, seconds, seconds.get(TMPFS.name), TMPFS.name)
    return [
        Result(f"Save {size / 1e6:g} MB every 2 s over a hard disk's speed", "s", seconds, [check])
    ]
