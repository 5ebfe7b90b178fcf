"""Rewriting a model: how long it takes, and what reaches the disk."""

from collections.abc import Callable
from pathlib import Path

from ..commands import BenchError
from ..filesystems import EXT4, RCLONE, RCLONE_CACHED, TIERFS, TMPFS, mount_tierfs
from ..memory import require_available
from ..results import Result, Samples, ahead_of_fuse_peers, at_most, is_zero, medians, times
from ..rig import MIB, MODEL_BYTES, Rig, Settings, new_rig


def _rewrite_milliseconds(settings: Settings, size: int, block: int, saves: int) -> Samples:
    require_available(2 * size * (len(settings.filesystems) + 1))
    with (
        new_rig(settings, disk_mib=3072) as rig,
        rig.mount_all({peer: rig.new_backing(peer) for peer in settings.filesystems}) as paths,
    ):

        def turn(name: str) -> list[float]:
            count = 1 if name in (RCLONE.name, RCLONE_CACHED.name) else saves
            return rig.load("rewrite", paths[name] / "model", count=count, bytes=size, block=block)

        return times(rig.interleave(list(paths), 15, turn, warm_up=True), 1e3)


def large_writes(settings: Settings) -> list[Result]:
    """From open with O_TRUNC to the end of close, without fsync. Fifteen rounds of three saves
    (one for rclone, to save time), after one round of warm-up."""
    size = settings.scaled(MODEL_BYTES)
    samples = _rewrite_milliseconds(settings, size, MIB, saves=3)
    figures = medians(samples)
    checks = [at_most(0.7, figures, figures.get(TMPFS.name), TMPFS.name)]
    return [Result(f"Rewrite {size / 1e6:g} MB in 1 MiB writes", "ms", figures, checks, samples)]


def small_writes(settings: Settings) -> list[Result]:
    """As `large`, in 8 KiB writes and with two saves a round."""
    size = settings.scaled(MODEL_BYTES)
    samples = _rewrite_milliseconds(settings, size, 8192, saves=2)
    figures = medians(samples)
    checks = [
        at_most(2, figures, figures.get(TMPFS.name), TMPFS.name),
        ahead_of_fuse_peers(figures),
    ]
    return [Result(f"Rewrite {size / 1e6:g} MB in 8 KiB writes", "ms", figures, checks, samples)]


def _bytes_to_disk(rig: Rig, folder: Path, size: int, flush: Callable[[], object]) -> list[int]:
    rig.disk.sync()
    start = rig.disk.written_bytes()
    rig.load("rewrite", folder / "model", count=100, bytes=size)
    rig.disk.sync()
    before = rig.disk.written_bytes() - start
    flush()
    rig.disk.sync()
    total = rig.disk.written_bytes() - start
    if total < size:
        raise BenchError(f"only {total} bytes of a {size}-byte model reached the disk")
    return [before, total]


def wear(settings: Settings) -> list[Result]:
    """The loop device's own count of written sectors. The ext4 beneath is synced before each
    reading, so metadata that it would write later counts too. The model is a tenth of the usual
    size, which makes overhead weigh more. tmpfs and mergerfs have no disk here, and rclone has no
    command to flush."""
    size = settings.scaled(MODEL_BYTES // 10)
    before: dict[str, float] = {}
    total: dict[str, float] = {}
    with new_rig(settings, disk_mib=1024) as rig:
        for peer in settings.among(TIERFS, EXT4):
            folder = rig.new_backing(peer)
            if peer == TIERFS:
                with mount_tierfs(rig.programs, folder) as mount:
                    counts = _bytes_to_disk(rig, folder, size, mount.flush)
            else:
                counts = _bytes_to_disk(rig, folder, size, rig.disk.sync)
            before[peer.name], total[peer.name] = counts
    work = f"To disk over 100 saves of {size / 1e6:g} MB"
    return [
        Result(f"{work}, before the flush", "B", before, [is_zero(before)]),
        Result(f"{work}, with the flush", "B", total, [at_most(1.1, total, size, "one version")]),
    ]
