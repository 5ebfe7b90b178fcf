"""Filesystems of a test's own, which it may fill, break and cut the power to."""

import contextlib
import errno
import fcntl
import os
import shutil
import struct
from pathlib import Path

from tests.support.mounts import is_mounted, run, wait_until

MIB = 1 << 20
# ext4 and XFS share the request and its flags.
SHUTDOWN = 0x8004587D
WITH_LOG_FLUSH, WITHOUT_LOG_FLUSH = 1, 2
SMALLEST = {"ext4": 64 * MIB, "xfs": 320 * MIB}


def why_no_loop_disk(kind):
    if os.geteuid() != 0:
        return "loop devices need root"
    if not os.access("/dev/loop-control", os.W_OK):
        return "/dev/loop-control is not available"
    if not shutil.which(f"mkfs.{kind}"):
        return f"mkfs.{kind} is not installed"
    return None


def unmount(path):
    """A process that has just been killed can hold a filesystem for a moment longer."""
    wait_until(
        lambda: not is_mounted(path) or run("umount", path, check=False).returncode == 0,
        f"{path} is unmounted",
    )


def fill(folder, leave=0):
    """Uses up all but `leave` bytes of a small filesystem. Returns the file that holds them."""
    assert shutil.disk_usage(folder).total <= max(SMALLEST.values()), "not a test's filesystem"
    filler = folder / "filler"
    with open(filler, "wb", buffering=0) as file:
        size = 0
        for step in (MIB, 4096):
            try:
                while True:
                    os.posix_fallocate(file.fileno(), size, step)
                    size += step
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
        file.truncate(size - leave)
        os.fsync(file.fileno())
    return filler


class LoopDisk:
    """A new filesystem in `folder`. The kernel frees its loop device when it is unmounted."""

    def __init__(self, folder, kind):
        self.kind = kind
        self.image = folder.resolve() / f"{kind}.img"
        self.root = folder.resolve() / kind

    def __enter__(self):
        self.root.mkdir()
        self.image.touch(exist_ok=False)
        os.truncate(self.image, SMALLEST[self.kind])
        ext4 = ["-b", 4096, "-m", 0, "-N", 2048, "-E", "lazy_itable_init=0"]
        run(f"mkfs.{self.kind}", "-q", *(ext4 if self.kind == "ext4" else []), self.image)
        self._mount()
        return self

    def __exit__(self, *_):
        unmount(self.root)
        self.image.unlink()

    def _mount(self):
        run("mount", "-t", self.kind, "-o", "loop", self.image, self.root)

    @contextlib.contextmanager
    def _opened(self):
        """The filesystem's root and its device, once it is certain that they are our image's."""
        root = os.open(self.root, os.O_RDONLY | os.O_DIRECTORY)
        try:
            number = os.fstat(root).st_dev
            block = Path(f"/sys/dev/block/{os.major(number)}:{os.minor(number)}").resolve()
            if not self.image.samefile((block / "loop/backing_file").read_text().rstrip("\n")):
                raise RuntimeError(f"{self.root} is not on {self.image}")
            yield root, Path("/dev", block.name)
        finally:
            os.close(root)

    def sync(self):
        run("sync", "--file-system", self.root)

    def written_bytes(self):
        self.sync()
        with self._opened() as (_, device):
            return int(Path("/sys/block", device.name, "stat").read_text().split()[6]) * 512

    @contextlib.contextmanager
    def power_switch(self, flush_log):
        """Yields a function that cuts the power. The checks come first, so that it acts at once."""
        flag = struct.pack("I", WITH_LOG_FLUSH if flush_log else WITHOUT_LOG_FLUSH)
        with self._opened() as (root, _):
            yield lambda: fcntl.ioctl(root, SHUTDOWN, flag)

    def die(self):
        with self.power_switch(flush_log=False) as cut_power:
            cut_power()

    def restart(self):
        unmount(self.root)
        # While another mount namespace has a copy, mounting would bring back the dead filesystem.
        wait_until(lambda: not run("losetup", "-j", self.image).stdout, "the device is free")
        self._mount()

    @contextlib.contextmanager
    def read_only(self):
        run("mount", "-o", "remount,ro", self.root)
        yield
        run("mount", "-o", "remount,rw", self.root)

    @contextlib.contextmanager
    def failing_beyond(self, size):
        """The device ends early. A nearly empty ext4 has all that it uses in its first 16 MiB."""
        self._resize(size)
        try:
            yield
        finally:
            self._resize(SMALLEST[self.kind])

    def _resize(self, size):
        with self._opened() as (_, device):
            os.truncate(self.image, size)
            run("losetup", "--set-capacity", device)


@contextlib.contextmanager
def three_disks(folder, kind):
    """Yields the disks by their roles."""
    with contextlib.ExitStack() as stack:
        disks = {}
        for role in ("main", "cold", "mirror"):
            (folder / role).mkdir()
            disks[role] = stack.enter_context(LoopDisk(folder / role, kind))
        yield disks
