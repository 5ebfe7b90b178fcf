"""The temporary folder that holds every mount of a row, and its removal."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .commands import run


def mount_points() -> list[Path]:
    """Oldest first. Unlike stat, this cannot hang on a dead daemon."""

    def unescape(field: bytes) -> bytes:
        return re.sub(rb"\\([0-7]{3})", lambda match: bytes([int(match[1], 8)]), field)

    lines = Path("/proc/self/mountinfo").read_bytes().splitlines()
    return [Path(os.fsdecode(unescape(line.split()[4]))) for line in lines]


def detach(point: Path) -> None:
    """Removes a mount in any state: --force aborts a FUSE connection that no longer answers."""
    if point in mount_points():
        run("umount", "--no-canonicalize", "--force", "--lazy", point, timeout=60)


def new_folder(parent: Path, name: str) -> Path:
    return Path(tempfile.mkdtemp(prefix=f"{name}-", dir=parent))


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Whatever is still mounted inside the folder at the end is unmounted."""
    root = new_folder(parent.resolve(), "tierfs-bench")
    try:
        yield root
    finally:
        for point in reversed(mount_points()):
            if point.is_relative_to(root):
                detach(point)
        shutil.rmtree(root)
