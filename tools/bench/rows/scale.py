"""Very many files: creating them through the mount, and mounting over them."""

import time
from pathlib import Path

from ..commands import BenchError, timed
from ..filesystems import BOTH, EXT4, MERGERFS, TIERFS, mount_peer, mount_tierfs
from ..memory import PeakMemory
from ..results import Result, at_most, medians, times, under
from ..rig import MIB, Settings, new_rig

DESCRIPTORS = 1024
FILE_BYTES = 1000


def _require_files(folder: Path, count: int) -> None:
    found = sum(path.stat().st_size == FILE_BYTES for path in folder.glob("[0-9]*/*"))
    if found != count:
        raise BenchError(f"{found} of {count} files are whole on the disk")


def many_files(settings: Settings) -> list[Result]:
    """Files of 1,000 B, 1,000 to a folder, then `tierfs flush-now` (its wait for quiet included)
    or `sync -f`; three rounds. The daemon's soft and hard descriptor limits are 1,024. Its memory
    outside the RAM tier is the highest of any round, sampled every 20 ms: RssAnon + RssFile, and
    what it shares with a successor."""
    count = settings.scaled(100_000)
    peers = {peer.name: peer for peer in settings.among(*BOTH, EXT4)}
    peaks: dict[str, float] = {}
    launcher = ("prlimit", f"--nofile={DESCRIPTORS}:{DESCRIPTORS}")
    with new_rig(settings, disk_mib=5632, inodes=11 * count) as rig:

        def turn(name: str) -> list[float]:
            folder = rig.new_backing(peers[name])
            if peers[name] == EXT4:
                seconds, _ = rig.load("create", folder, count=count, bytes=FILE_BYTES)
                return [seconds + timed("sync", "--file-system", folder)]
            with mount_tierfs(rig.programs, folder, launcher, peer=peers[name]) as mount:
                with PeakMemory(mount.pid) as peak:
                    seconds, _ = rig.load("create", folder, count=count, bytes=FILE_BYTES)
                    seconds += mount.flush()
                limits = Path(f"/proc/{mount.pid}/limits").read_text().partition("open files")[2]
                if int(limits.split()[0]) > DESCRIPTORS:
                    raise BenchError("the daemon raised its descriptor limit")
            peaks[name] = max(peaks.get(name, 0), peak.bytes / MIB)
            _require_files(folder, count)
            return [seconds]

        samples = rig.interleave(list(peers), 3, turn, warm_up=False)
    figures = medians(samples)
    speed = at_most(2.5, figures, figures.get(EXT4.name), "ext4 and sync")
    allowed = 64 + 500 * count / MIB
    size = under(1, peaks, allowed, f"{allowed:.1f} MiB")
    return [
        Result(f"Create and flush {count:,} small files", "s", figures, [speed], samples),
        Result("Daemon memory meanwhile", "MiB", peaks, [size]),
    ]


def a_million_files(settings: Settings) -> list[Result]:
    """As `files`, once, with `ram=512M`. The longest call is the longest time from one file's open
    to its close. Memory is the highest sum of the daemon's own and the RAM tier's."""
    count, ram = settings.scaled(1_000_000), 512
    longest, memory = {}, {}
    for peer in settings.among(*BOTH):
        with new_rig(settings, disk_mib=5120, inodes=count * 11 // 10) as rig:
            folder = rig.new_backing(peer)
            options = f"flush=never,idle=never,ram={ram}M"
            with (
                mount_tierfs(rig.programs, folder, options=options, peer=peer) as mount,
                PeakMemory(mount.pid, with_ram_tier=True) as peak,
            ):
                _, seconds = rig.load("create", folder, count=count, bytes=FILE_BYTES)
                mount.flush()
            longest[peer.name], memory[peer.name] = seconds * 1e3, peak.bytes / MIB
            _require_files(folder, count)
    work = f"The longest call among {count:,} new files"
    return [
        Result(work, "ms", longest, [at_most(1, longest, 500, "500 ms")]),
        Result("Daemon and RAM tier meanwhile", "MiB", memory, [at_most(1, memory, ram, "`ram`")]),
    ]


def mount_time(settings: Settings) -> list[Result]:
    """From starting the mount command until a lookup in the mount is answered, with the disk's
    caches cold; twelve rounds, after one of warm-up. Half of the files lie directly in the mounted
    folder and half in subfolders. mergerfs is over the disk here. rclone is left out, since it
    lists a whole folder to answer one lookup."""
    count = settings.scaled(1_000_000)
    peers = settings.among(*BOTH, MERGERFS)
    with new_rig(settings, disk_mib=1024, inodes=count * 11 // 10) as rig:
        folders = {"empty": rig.new_backing(EXT4), "full": rig.new_backing(EXT4)}
        rig.load("create", folders["full"], "--flat", count=count // 2)
        rig.load("create", folders["full"], count=count // 2)
        cases = {f"{peer.name} {state}": (peer, state) for state in folders for peer in peers}

        def turn(name: str) -> list[float]:
            peer, state = cases[name]
            rig.disk.drop_caches()
            if peer in BOTH:
                with mount_tierfs(rig.programs, folders[state], peer=peer) as mount:
                    return [mount.seconds_to_mount + rig.load("lookup", mount.path / "absent")[0]]
            start = time.perf_counter()
            with mount_peer(peer, folders[state], rig.ram) as path:
                return [time.perf_counter() - start + rig.load("lookup", path / "absent")[0]]

        samples = times(rig.interleave(list(cases), 12, turn, warm_up=True), 1e3)
    empty, full = (
        {peer.name: samples[f"{peer.name} {state}"] for peer in peers} for state in folders
    )
    check = under(2, medians(full), medians(empty).get(TIERFS.name), "empty")
    return [
        Result("Mount over an empty folder", "ms", medians(empty), [], empty),
        Result(f"Mount over {count:,} files", "ms", medians(full), [check], full),
    ]
