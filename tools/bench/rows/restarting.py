"""How long programs wait when the daemon is killed or upgraded."""

import os
import signal
import time
from pathlib import Path

from ..commands import BenchError, Child
from ..filesystems import TIERFS, TierfsMount, mount_tierfs
from ..results import Result, under
from ..rig import Settings, new_rig

ROUNDS = 11


def _call_seconds(path: Path) -> float:
    start = time.perf_counter()
    os.statvfs(path)
    return time.perf_counter() - start


def _kill(mount: TierfsMount) -> float:
    os.kill(mount.status()["pid"], signal.SIGKILL)
    return _call_seconds(mount.path)


def _upgrade(mount: TierfsMount) -> float:
    longest = 0.0
    with Child(mount.programs / "tierfs", "upgrade", mount.path) as upgrade:
        while upgrade.running():
            longest = max(longest, _call_seconds(mount.path))
        upgrade.finish()
    return longest


def pauses(settings: Settings) -> list[Result]:
    """Files of 1,000 B wait for a flush. The pause is the time of a `statvfs` right after
    `kill -9`, and of the longest one during `tierfs upgrade`. Each figure is the longest of eleven.
    The last has ten times as many files, all flushed and still known to the kernel."""
    if not settings.among(TIERFS):
        return []
    count = settings.scaled(10_000)

    def result(work: str, seconds: list[float], is_judged: bool = True) -> Result:
        samples = [each * 1e3 for each in seconds]
        figures = {TIERFS.name: max(samples)}
        checks = [under(1, figures, 500, "500 ms")] if is_judged else []
        return Result(work, "ms", figures, checks, {TIERFS.name: samples})

    with (
        new_rig(settings, disk_mib=1024, inodes=20 * count) as rig,
        mount_tierfs(rig.programs, rig.new_backing(TIERFS)) as mount,
    ):
        rig.load("create", mount.path, count=count, bytes=1000)
        kills = [_kill(mount) for _ in range(ROUNDS)]
        upgrades = [_upgrade(mount) for _ in range(ROUNDS)]
        if (pending := mount.status()["dirty_files"]) < count:
            raise BenchError(f"only {pending} of {count} files stayed pending")
        (mount.path / "more").mkdir()
        rig.load("create", mount.path / "more", count=9 * count, bytes=1000)
        mount.flush()
        known = [_kill(mount) for _ in range(ROUNDS)]
    return [
        result(f"Pause after a kill, with {count:,} files pending", kills),
        result("Pause of an upgrade, with the same", upgrades),
        result(f"Pause after a kill, with {10 * count:,} files cached", known, is_judged=False),
    ]
