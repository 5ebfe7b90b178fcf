"""A limit on the speed at which chosen processes use the disk, by cgroup v1 or v2."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .commands import BenchError, Word
from .disk import Disk

CGROUP_V1 = Path("/sys/fs/cgroup/blkio")
CGROUP_V2 = Path("/sys/fs/cgroup")


def _hierarchy() -> Path:
    if (CGROUP_V1 / "blkio.throttle.write_bps_device").exists():
        return CGROUP_V1
    enabled = CGROUP_V2 / "cgroup.subtree_control"
    if not enabled.exists():
        raise BenchError("cannot throttle the disk: no blkio or io cgroup controller is mounted")
    if "io" not in enabled.read_text().split():
        # Left on afterwards: other groups may have come to rely on it, and alone it limits nothing.
        enabled.write_text("+io")
    return CGROUP_V2


@contextmanager
def throttled(
    disk: Disk, bytes_per_second: int, iops: int | None = None, reads: bool = False
) -> Iterator[list[Word]]:
    """Gives the words to put before a command so that it starts inside the cgroup."""
    hierarchy = _hierarchy()
    group = hierarchy / f"tierfs-bench-{os.getpid()}"
    device = disk.attribute("dev")
    read_limit = bytes_per_second if reads else None
    group.mkdir()
    try:
        if hierarchy == CGROUP_V1:
            (group / "blkio.throttle.write_bps_device").write_text(f"{device} {bytes_per_second}")
            (group / "blkio.throttle.write_iops_device").write_text(f"{device} {iops or 0}")
            (group / "blkio.throttle.read_bps_device").write_text(f"{device} {read_limit or 0}")
        else:
            limits = f"wbps={bytes_per_second} wiops={iops or 'max'} rbps={read_limit or 'max'}"
            (group / "io.max").write_text(f"{device} {limits}")
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
    finally:
        # A process stuck in the kernel would keep the group from being removed.
        for pid in (group / "cgroup.procs").read_text().split():
            (hierarchy / "cgroup.procs").write_text(pid)
        group.rmdir()
