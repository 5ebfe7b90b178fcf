"""What a trainer does between saves: reading its data set and appending to a log."""

from pathlib import Path

from ..commands import run
from ..filesystems import RCLONE, RCLONE_CACHED
from ..memory import require_available
from ..results import Result, ahead_of_fuse_peers, medians, times
from ..rig import Rig, Settings, new_rig
from ..scratch import new_folder

IMAGE_BYTES = 100_000


def _alias(rig: Rig, folder: Path) -> Path:
    """A second path to `folder`, which can be mounted over without covering the first."""
    parent = new_folder(rig.root, "alias")
    run("mount", "--bind", "--make-private", folder.parent, parent)
    return parent / folder.name


def read_images(settings: Settings) -> list[Result]:
    """Open, read to the end and close, in random order, from one thread. The images exist before
    the mounts do. Three timed passes, each straight after two that warm the caches, since a kernel
    may drop pages that sat idle during the others' turns, or during a first pass from the disk. To
    save time rclone reads a twentieth of the images; rclone-cached differs from it only in writing,
    and is left out."""
    count = settings.scaled(20_000)
    peers = settings.without(RCLONE_CACHED)
    require_available(count * IMAGE_BYTES * (len(peers) + 1))
    with new_rig(settings, disk_mib=3072) as rig:
        # The filesystems share one copy per medium, or the caches would not all fit in RAM.
        copies: dict[bool, Path] = {}
        for peer in peers:
            if peer.on_disk not in copies:
                copies[peer.on_disk] = rig.new_backing(peer)
                rig.load("create", copies[peer.on_disk], count=count, bytes=IMAGE_BYTES)
        backings = {peer: _alias(rig, copies[peer.on_disk]) for peer in peers}
        with rig.mount_all(backings) as paths:

            def turn(name: str) -> list[float]:
                images = count // 20 if name == RCLONE.name else count
                for _ in range(3):
                    [seconds] = rig.load("read", paths[name], count=images, bytes=IMAGE_BYTES)
                return [seconds / images]

            samples = times(rig.interleave(list(paths), 3, turn, warm_up=False), 1e6)
    figures = medians(samples)
    work = f"Read one of {count:,} warm 100 KB images"
    return [Result(work, "µs", figures, [ahead_of_fuse_peers(figures)], samples)]


def append_lines(settings: Settings) -> list[Result]:
    """The log exists before the mounts do, so tierfs appends to it on the disk. Five rounds of
    2,000 appends, after one of warm-up. rclone-cached is left out: its appends fail with EBADF."""
    count = settings.scaled(2000)
    peers = settings.without(RCLONE_CACHED)
    with new_rig(settings, disk_mib=0) as rig:
        backings = {peer: rig.new_backing(peer) for peer in peers}
        for backing in backings.values():
            (backing / "train.log").write_text("started\n")
        with rig.mount_all(backings) as paths:

            def turn(name: str) -> list[float]:
                return rig.load("append", paths[name] / "train.log", count=count, bytes=60)

            samples = times(rig.interleave(list(paths), 5, turn, warm_up=True), 1e6 / count)
    figures = medians(samples)
    work = "Open, append 60 B, close"
    return [Result(work, "µs", figures, [ahead_of_fuse_peers(figures)], samples)]
