"""The flush: its speed, and what it costs a program that saves meanwhile."""

import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ..commands import BenchError, Child, Word, run, timed
from ..filesystems import BOTH, EXT4, TIERFS, TMPFS, mount_tierfs
from ..results import Result, Samples, at_least, at_most, medians, times
from ..rig import HARD_DISK_BYTES_PER_SECOND, MIB, MODEL_BYTES, Rig, Settings, new_rig
from ..throttle import throttled

SAVES_PER_TURN = 5
# flush-now starts only once nothing has been saved for 0.25 s.
QUIET_SECONDS = 0.3


def _save_while_flushing(
    rig: Rig, model: Path, size: int, flush: Sequence[Word], limit: int
) -> tuple[list[float], float]:
    """Returns the saves' times and the speed at which the flush reached the device."""
    idle = rig.disk.written_bytes()
    with Child(*flush) as flusher:
        flusher.wait_until(
            lambda: rig.disk.written_bytes() > idle + size // 100, "the disk saw its writes"
        )
        start, at_start = time.perf_counter(), rig.disk.written_bytes()
        seconds = rig.load("rewrite", model, count=SAVES_PER_TURN, bytes=size)
        at_end, overlapped = rig.disk.written_bytes(), flusher.running()
        flusher.finish()
        speed = (rig.disk.written_bytes() - at_start) / (time.perf_counter() - start)
    if speed > 1.15 * limit:
        raise BenchError(f"the throttle did not hold: the flush ran at {speed / 1e6:.0f} MB/s")
    if not overlapped or at_end - idle >= size:
        raise BenchError(f"the flush ended before the saves did, which took {seconds} s")
    if at_end == at_start:
        raise BenchError("the flush wrote nothing during the saves")
    return seconds, speed


def save_during_flush(settings: Settings) -> list[Result]:
    """A cgroup limits the flusher's writes to the loop device. Eight rounds, each of five quiet
    saves and five during a flush. The row fails unless the device's counter shows that the limit
    held and that the flush was under way from the first timed save to the last. The flush of tmpfs
    is a copy to the disk by `dd oflag=direct`."""
    size = settings.scaled(MODEL_BYTES)
    limit = settings.scaled(HARD_DISK_BYTES_PER_SECOND)
    with ExitStack() as stack:
        rig = stack.enter_context(new_rig(settings, disk_mib=3072))
        launcher = stack.enter_context(throttled(rig.disk, limit))
        models: dict[str, Path] = {}
        flushes: dict[str, list[Word]] = {}
        for peer in settings.among(*BOTH, TMPFS):
            folder = rig.new_backing(peer)
            models[peer.name] = folder / "model"
            if peer in BOTH:
                mount = stack.enter_context(mount_tierfs(rig.programs, folder, launcher, peer=peer))
                flushes[peer.name] = mount.flush_command()
            else:
                # dd would stop short if the saves truncated the file that it reads.
                rig.load("rewrite", folder / "snapshot", bytes=size)
                copy = (f"if={folder / 'snapshot'}", f"of={rig.disk.root / 'copy'}")
                flushes[peer.name] = [*launcher, "dd", *copy, "bs=1M", "oflag=direct", "conv=fsync"]
            rig.load("rewrite", models[peer.name], count=3, bytes=size)
        quiet: Samples = {name: [] for name in models}
        speeds: Samples = {name: [] for name in models}

        def turn(name: str) -> list[float]:
            quiet[name] += rig.load("rewrite", models[name], count=SAVES_PER_TURN, bytes=size)
            seconds, speed = _save_while_flushing(rig, models[name], size, flushes[name], limit)
            speeds[name].append(speed)
            return seconds

        busy = times(rig.interleave(list(models), 8, turn, warm_up=False), 1e3)
    quiet = times(quiet, 1e3)
    note = "; ".join(
        f"{name} flushed at {speed / 1e6:.1f} MB/s, and its slowest save meanwhile took"
        f" {max(busy[name]):.0f} ms"
        for name, speed in medians(speeds).items()
    )
    check = at_most(1.3, medians(busy), medians(quiet).get(TIERFS.name), "quiet")
    work = f"The same during a flush at {limit / 1e6:g} MB/s"
    return [
        Result(f"Save {size / 1e6:g} MB, quiet", "ms", medians(quiet), [], quiet),
        Result(work, "ms", medians(busy), [check], busy, note),
    ]


def flush_speed(settings: Settings) -> list[Result]:
    """`tierfs flush-now` against `dd bs=1M conv=fsync` from tmpfs, which is the ext4 column. Both
    write a new file; eight rounds. The clock starts 0.3 s after the save, because flush-now first
    waits for 0.25 s of quiet. The disk image is written once beforehand."""
    size = settings.scaled(1024) * MIB
    peers = {peer.name: peer for peer in settings.among(*BOTH, EXT4)}
    with new_rig(settings, disk_mib=2048, prewrite=True) as rig:
        source = rig.ram / "model"
        rig.load("rewrite", source, bytes=size)

        def turn(name: str) -> list[float]:
            folder = rig.new_backing(peers[name])
            copy = ("dd", f"if={source}", f"of={folder / 'model'}", "bs=1M")
            if peers[name] in BOTH:
                with mount_tierfs(rig.programs, folder, peer=peers[name]) as mount:
                    run(*copy)
                    time.sleep(QUIET_SECONDS)
                    start = rig.disk.written_bytes()
                    seconds = mount.flush()
                    written = rig.disk.written_bytes() - start
            else:
                start = rig.disk.written_bytes()
                seconds = timed(*copy, "conv=fsync")
                written = rig.disk.written_bytes() - start
            if written < size:
                raise BenchError(f"{name} wrote only {written} of {size} bytes while it was timed")
            run("cmp", source, folder / "model")
            shutil.rmtree(folder)
            return [size / seconds / 1e6]

        samples = rig.interleave(list(peers), 8, turn, warm_up=False)
    figures = medians(samples)
    check = at_least(0.9, figures, figures.get(EXT4.name), "dd")
    return [Result(f"Flush {size // MIB:,} MiB", "MB/s", figures, [check], samples)]
