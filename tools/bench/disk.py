"""The benchmark's disk: a fresh ext4 on a loop device, whose counters nobody else moves."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .commands import BenchError, run
from .scratch import new_folder

METHOD = (
    "Each row gets a fresh ext4 (lazy initialisation off, default mount options) on a loop device"
    " with direct I/O, so the image file's page cache helps nobody."
)


@dataclass(frozen=True)
class Disk:
    device: Path
    root: Path

    def attribute(self, name: str) -> str:
        return Path("/sys/block", self.device.name, name).read_text().strip()

    def written_bytes(self) -> int:
        return int(self.attribute("stat").split()[6]) * 512

    def sync(self) -> None:
        run("sync", "--file-system", self.root)

    def drop_caches(self) -> None:
        """Remounts, since the kernel's drop_caches would hit the whole machine."""
        run("umount", self.root)
        run("mount", self.device, self.root)


@contextmanager
def loop_disk(parent: Path, mebibytes: int, inodes: int, prewrite: bool) -> Iterator[Disk]:
    """`parent` is a scratch folder, which unmounts the disk."""
    image = parent / "disk.img"
    run("fallocate", "--length", f"{mebibytes}MiB", image)
    if prewrite:
        # A block's first write costs the host more than later ones, and would tax whoever got it.
        size = ("bs=1M", f"count={mebibytes}")
        run("dd", "if=/dev/zero", f"of={image}", *size, "oflag=direct", "conv=notrunc,fsync")
    try:
        device = Path(run("losetup", "--find", "--show", "--direct-io=on", image).strip())
        disk = Disk(device, new_folder(parent, "disk"))
        if disk.attribute("loop/dio") != "1":
            raise BenchError(f"{parent} does not allow direct I/O; choose another --scratch")
        eager = "lazy_itable_init=0,lazy_journal_init=0,nodiscard"
        run("mkfs.ext4", "-q", "-b", 4096, "-N", inodes, "-E", eager, device)
        run("mount", device, disk.root)
        disk.sync()
        yield disk
    finally:
        # Found by image, as Ctrl-C may have come before losetup named the device. The kernel
        # defers the detach until the filesystem is unmounted.
        for name in run("losetup", "--noheadings", "-O", "NAME", "--associated", image).split():
            run("losetup", "--detach", name)
