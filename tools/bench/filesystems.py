"""tierfs and its peers: how each is mounted, flushed and taken down."""

import json
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .commands import BenchError, Child, Word, exits_within, run, timed
from .scratch import detach, mount_points, new_folder

TIERFS_OPTIONS = "flush=never,idle=never,ram=3G"

_MERGERFS_OPTIONS = (
    "use_ino,minfreespace=1M,xattr=nosys,cache.attr=3600,cache.entry=3600,"
    "cache.negative_entry=3600,fuse_msg_size=256"
)
_RCLONE_OPTIONS = "--vfs-write-back=24h --dir-cache-time=24h --attr-timeout=1h --no-checksum"


@dataclass(frozen=True)
class Peer:
    name: str
    program: str | None
    on_disk: bool
    options: str = ""

    def describe(self) -> str:
        backing = "the disk" if self.on_disk else "tmpfs"
        cache = ", its cache on tmpfs" if self.program == "rclone" else ""
        return f"{self.name}: over {backing}{cache}, with `{self.options}`."


TMPFS = Peer("tmpfs", None, on_disk=False)
EXT4 = Peer("ext4", None, on_disk=True)
# No one caching mode is best at every row, so each FUSE peer enters in two.
MERGERFS = Peer("mergerfs", "mergerfs", False, f"{_MERGERFS_OPTIONS},cache.files=off")
MERGERFS_CACHED = Peer(
    "mergerfs-cached",
    "mergerfs",
    False,
    f"{_MERGERFS_OPTIONS},cache.files=full,cache.writeback=true",
)
RCLONE = Peer("rclone", "rclone", True, f"{_RCLONE_OPTIONS} --vfs-cache-mode=writes")
RCLONE_CACHED = Peer("rclone-cached", "rclone", True, f"{RCLONE.options} --write-back-cache")
FUSE_PEERS = (MERGERFS, MERGERFS_CACHED, RCLONE, RCLONE_CACHED)
TIERFS = Peer("tierfs", "mount.tierfs", True, TIERFS_OPTIONS)
NO_KEEPER = Peer("nokeeper", "mount.tierfs", True, f"{TIERFS_OPTIONS},nokeeper")
BOTH = (TIERFS, NO_KEEPER)  # The two that `mount_tierfs` mounts.
PEERS = (NO_KEEPER, TMPFS, EXT4, *FUSE_PEERS)


@dataclass(frozen=True)
class TierfsMount:
    programs: Path
    path: Path
    pid: int
    seconds_to_mount: float

    def flush_command(self) -> list[Word]:
        return [self.programs / "tierfs", "flush-now", self.path]

    def flush(self) -> float:
        return timed(*self.flush_command())

    def status(self) -> Any:
        return tierfs_status(self.programs, self.path)


def tierfs_status(programs: Path, folder: Path) -> Any:
    return json.loads(run(programs / "tierfs", "status", "--json", folder, timeout=30))


def _end_daemon(pidfd: int) -> None:
    for ending in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError):
            signal.pidfd_send_signal(pidfd, ending)
        if exits_within(pidfd, 30):
            return


@contextmanager
def mount_tierfs(
    programs: Path,
    folder: Path,
    launcher: Sequence[Word] = (),
    options: str = TIERFS_OPTIONS,
    peer: Peer = TIERFS,
) -> Iterator[TierfsMount]:
    """Mounts in place. On the way out, fails if the daemon reported trouble."""
    options += ",nokeeper" if peer == NO_KEEPER else ""
    seconds = timed(*launcher, programs / "mount.tierfs", folder, "-o", options)
    status = tierfs_status(programs, folder)
    pid = status["pid"]
    # The keeper comes first, so that it starts no other daemon.
    pidfds = [os.pidfd_open(each) for each in (status["keeper_pid"], pid) if each]
    try:
        yield TierfsMount(programs, folder, pid, seconds)
        status = tierfs_status(programs, folder)
        if trouble := status["errors"] + status["held_back"]:
            raise BenchError(f"tierfs reported trouble: {trouble}")
        run(programs / "tierfs", "unmount", folder)
    finally:
        for pidfd in pidfds:
            _end_daemon(pidfd)
            os.close(pidfd)
        detach(folder)


@contextmanager
def _serve(point: Path, *command: Word) -> Iterator[Path]:
    with Child(*command) as daemon:
        try:
            daemon.wait_until(lambda: point in mount_points(), "it had mounted")
            yield point
        finally:
            detach(point)


def mount_peer(peer: Peer, backing: Path, ram: Path) -> AbstractContextManager[Path]:
    """Gives the path at which the peer shows `backing`."""
    if peer.program is None:
        return nullcontext(backing)
    point = new_folder(ram, peer.name)
    if peer.program == "mergerfs":
        return _serve(point, "mergerfs", "-f", "-o", peer.options, backing, point)
    private = ("--config=/dev/null", f"--cache-dir={new_folder(ram, 'cache')}")
    return _serve(point, "rclone", "mount", backing, point, *private, *peer.options.split())
