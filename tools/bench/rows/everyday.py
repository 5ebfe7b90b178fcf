"""What a trainer does between saves: reading its data set and appending to a log."""

from pathlib import Path

from ..commands import run
from ..filesystems import BOTH, EXT4, NO_KEEPER, RCLONE, RCLONE_CACHED, TIERFS, Peer
from ..memory import page_cache, require_available
from ..results import Result, ahead_of_fuse_peers, at_most, medians, times
from ..rig import MIB, Rig, Settings, new_rig
from ..scratch import new_folder

IMAGE_BYTES = 100_000


def _alias(rig: Rig, folder: Path, peer: Peer) -> Path:
    """A second path to the files in `folder`, which can be mounted over without covering the first.
    A directory takes one tierfs, so the second gets hard links."""
    if peer == NO_KEEPER:
        links = rig.new_backing(peer)
        run("cp", "--archive", "--link", "--no-target-directory", folder, links)
        return links
    parent = new_folder(rig.root, "alias")
    run("mount", "--bind", "--make-private", folder.parent, parent)
    return parent / folder.name


def read_images(settings: Settings) -> list[Result]:
    """Open, read to the end and close, in random order, from one thread. The images exist before
    the mounts do. Eight timed passes, each straight after two that warm the caches, since a kernel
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
        backings = {peer: _alias(rig, copies[peer.on_disk], peer) for peer in peers}
        with rig.mount_all(backings) as paths:

            def turn(name: str) -> list[float]:
                images = count // 20 if name == RCLONE.name else count
                for _ in range(3):
                    [seconds] = rig.load("read", paths[name], count=images, bytes=IMAGE_BYTES)
                return [seconds / images]

            samples = times(rig.interleave(list(paths), 8, turn, warm_up=False), 1e6)
    figures = medians(samples)
    work = f"Read one of {count:,} warm 100 KB images"
    return [Result(work, "µs", figures, [ahead_of_fuse_peers(figures)], samples)]


def read_shards(settings: Settings) -> list[Result]:
    """Shards of 16 MiB that exist before the mount does, each read whole. The page cache is
    measured over a first pass from the disk. Then five warm passes, as in `read`."""
    count, size = settings.scaled(256), 16 * MIB
    require_available(4 * count * size)
    with new_rig(settings, disk_mib=4608) as rig:
        shards = rig.new_backing(EXT4)
        rig.load("create", shards, count=count, bytes=size)
        rig.disk.drop_caches()
        backings = {peer: _alias(rig, shards, peer) for peer in settings.among(*BOTH, EXT4)}
        with rig.mount_all(backings) as paths:
            cached: dict[str, float] = {}
            for peer in settings.among(TIERFS):
                before = page_cache()
                rig.load("read", paths[peer.name], count=count, bytes=size)
                cached[peer.name] = (page_cache() - before) / MIB

            def turn(name: str) -> list[float]:
                for _ in range(3):
                    seconds = rig.load("read", paths[name], count=count, bytes=size)
                return seconds

            samples = times(rig.interleave(list(paths), 5, turn, warm_up=False), 1e3)
    figures, whole = medians(samples), count * size // MIB
    once = at_most(1.1, cached, whole, "the data set")
    speed = at_most(1.2, figures, figures.get(EXT4.name), EXT4.name)
    return [
        Result(f"Page cache for a data set of {whole:,} MiB", "MiB", cached, [once]),
        Result("Read all of it, warm", "ms", figures, [speed], samples),
    ]


def append_lines(settings: Settings) -> list[Result]:
    """The log exists before the mounts do, so tierfs appends to it on the disk. 32 rounds of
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

            samples = times(rig.interleave(list(paths), 32, turn, warm_up=True), 1e6 / count)
    figures = medians(samples)
    work = "Open, append 60 B, close"
    return [Result(work, "µs", figures, [ahead_of_fuse_peers(figures)], samples)]
