"""Whole runs: the writes that the policy and the cold tier save, and training over a slow disk."""

import time
from contextlib import ExitStack

from ..commands import BenchError, Word, run
from ..disk import loop_disk
from ..filesystems import BOTH, EXT4, TIERFS, TIERFS_OPTIONS, TMPFS, mount_tierfs
from ..results import Check, Result, at_most, under
from ..rig import MIB, Rig, Settings, new_rig
from ..scratch import new_folder
from ..throttle import throttled
from .flushing import THROTTLE_BYTES_PER_SECOND
from .saving import MODEL_BYTES

_SAVES, _INTERVAL, _DAY = 1100, 100, 86400
_SCALE = 10
_BUDGET = 5 << 30
_HARD_DISK_IOPS = 100
_STEPS, _STEP_SECONDS = 30, 2
_SMALL_MODEL_BYTES = 10_000_000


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
    fewer = _SAVES * size / total
    return [
        Result(
            f"To disk over {_SAVES:,} saves of {size / 1e6:g} MB",
            "B",
            {TIERFS.name: total},
            [Check(fewer, "fewer than were written", "≥ 17", fewer >= 17)],
        ),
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
    limit = settings.scaled(THROTTLE_BYTES_PER_SECOND)
    seconds: dict[str, float] = {}
    with (
        new_rig(settings, disk_mib=3072) as rig,
        throttled(rig.disk, limit, _HARD_DISK_IOPS) as throttle,
    ):
        for peer in settings.among(*BOTH, TMPFS, EXT4):
            with ExitStack() as stack:
                folder = rig.new_backing(peer)
                if peer in BOTH:
                    stack.enter_context(
                        mount_tierfs(
                            rig.programs, folder, throttle.launcher(), "flush=15s,ram=3G", peer
                        )
                    )
                load = (
                    *throttle.launcher(),
                    rig.programs / "tierfs-load",
                    "rewrite",
                    folder / "model",
                )
                before, start = rig.disk.written_bytes(), time.perf_counter()
                saves = run(
                    *load,
                    f"--bytes={size}",
                    f"--count={_STEPS}",
                    f"--pause={_STEP_SECONDS}",
                    timeout=600,
                )
                written = rig.disk.written_bytes() - before
                if peer in BOTH and not 2 * size <= written <= limit * (
                    time.perf_counter() - start
                ):
                    raise BenchError(f"{written} bytes reached the disk during the loop")
                seconds[peer.name] = _STEPS * _STEP_SECONDS + sum(map(float, saves.split()))
            rig.disk.sync()
    check = at_most(1.05, seconds, seconds.get(TMPFS.name), TMPFS.name)
    return [
        Result(f"Save {size / 1e6:g} MB every 2 s over a hard disk's speed", "s", seconds, [check])
    ]


def _cold_costs(settings: Settings, size: int, options: str) -> list[int]:
    """What the main disk gets from a first save and from a rewrite."""
    with (
        new_rig(settings, disk_mib=1024) as rig,
        loop_disk(new_folder(rig.root, "cold"), 256 + 4 * size // MIB, 1024, False) as cold,
    ):
        folder, config = rig.new_backing(TIERFS), rig.ram / "config.toml"
        config.write_text('[[rule]]\nmatch = "model"\ntier = "cold"\n', encoding="utf-8")
        options += f",config={config},cold={new_folder(cold.root, 'tier')}"

        def count() -> tuple[int, int]:
            rig.disk.sync()
            cold.sync()
            return rig.disk.written_bytes(), cold.written_bytes()

        costs = []
        with mount_tierfs(rig.programs, folder, options=options) as mount:
            # A byte more, since a rewrite with the same bytes would cost neither disk anything.
            for length in (size, size + 1):
                main_before, cold_before = count()
                rig.load("rewrite", folder / "model", count=1, bytes=length)
                mount.flush()
                main_after, cold_after = count()
                if cold_after - cold_before < size:
                    raise BenchError(f"only {cold_after - cold_before} bytes reached the cold disk")
                costs.append(main_after - main_before)
        return costs


def ruled_cold(settings: Settings) -> list[Result]:
    """The main loop device's count of written sectors, over one save of a file that a rule makes
    cold and its `flush-now`, with both disks synced before each reading. The cold tier is on a
    second loop device, which must receive the whole file. With `ram` at a quarter of the file, the
    save spills. The cost is metadata and does not shrink with the file, so the small one has no
    target."""
    if not settings.among(TIERFS):
        return []
    size, small = settings.scaled(MODEL_BYTES), settings.scaled(_SMALL_MODEL_BYTES)
    results = []
    for length, options, remark in (
        (size, TIERFS_OPTIONS, ""),
        (size, f"{TIERFS_OPTIONS},ram={size // 4 // MIB}M", " that spills"),
        (small, TIERFS_OPTIONS, ""),
    ):
        costs = _cold_costs(settings, length, options)
        for save, cost in zip(("first save", "rewrite"), costs, strict=True):
            figures = {TIERFS.name: float(cost)}
            checks = [under(1, figures, size / 100, "1% of the file")] if length == size else []
            work = f"To the main disk for a cold {save} of {length / 1e6:g} MB{remark}"
            results.append(Result(work, "B", figures, checks))
    return results
