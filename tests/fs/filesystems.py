"""Filesystems of many kinds for a test to mount, each skipped where the machine lacks it."""

import functools
import os
import shutil
from pathlib import Path

import pytest

from tests.safety.devices import unmount
from tests.support.mounts import Mount, run
from tests.support.users import require_root
from tests.support.watchdog import watchdog
from tests.support.writers import MIB

# The command that makes each, the size of its image, and the command that mounts it.
ON_A_DEVICE = {
    "ext2": ("mkfs.ext2 -q", 64, "mount -t ext2"),
    "xfs": ("mkfs.xfs -q", 320, "mount -t xfs"),
    "btrfs": ("mkfs.btrfs -q", 128, "mount -t btrfs"),
    "btrfs-zstd": ("mkfs.btrfs -q", 128, "mount -t btrfs -o compress=zstd"),
    "exfat": ("mkfs.exfat", 64, "mount.exfat-fuse -o uid=1"),
    "ntfs": ("mkntfs -qQ", 64, "ntfs-3g -o windows_names"),
}
OVERLAYS = ["overlay", "overlay-of-two"]  # With the layers on one filesystem, and on two.
KINDS = [*ON_A_DEVICE, *OVERLAYS, "tmpfs", "ramfs", "bindfs"]


def run_or_skip(command, *words):
    program = command.split()[0]
    if not shutil.which(program):
        pytest.skip(f"{program} is not installed")
    done = run(*command.split(), *words, check=False)
    if done.returncode != 0:
        pytest.skip(f"{program} failed: {done.stderr.strip()}")
    return done.stdout.strip()


class Filesystem:
    """A new one at `root`. `fill` gives it its first files, which on overlayfs are lower ones."""

    def __init__(self, home, kind, stack, fill):
        require_root()
        self.root = home / "root"
        self.root.mkdir(parents=True)
        self._stack = stack
        if kind in ON_A_DEVICE:
            make, size, mount = ON_A_DEVICE[kind]
            (home / "image").touch()
            os.truncate(home / "image", size * MIB)
            stack.callback((home / "image").unlink)
            device = run_or_skip("losetup --find --show", home / "image")
            stack.callback(run, "losetup", "--detach", device)
            run_or_skip(make, device)
            self._command = (mount, device)
        elif kind in OVERLAYS:
            lower = self._tmpfs(home / "a")
            upper = lower if kind == "overlay" else self._tmpfs(home / "b")
            layers = {"lowerdir": lower / "l", "upperdir": upper / "u", "workdir": upper / "w"}
            for folder in layers.values():
                folder.mkdir()
            fill(layers["lowerdir"])
            options = ",".join(f"{name}={folder}" for name, folder in layers.items())
            self._command = ("mount -t overlay -o", f"{options},redirect_dir=off,xino=off", "none")
        elif kind == "bindfs":
            self.source = home / "source"
            self.source.mkdir()
            self._command = ("bindfs", self.source)
        else:
            self._command = (f"mount -t {kind}", "none")
        run_or_skip(*self._command, self.root)
        stack.callback(unmount, self.root)
        if kind not in OVERLAYS:
            fill(self.root)

    def _tmpfs(self, folder):
        folder.mkdir()
        run_or_skip("mount -t tmpfs none", folder)
        self._stack.callback(unmount, folder)
        return folder

    def plug_in_again(self):
        """Where inode numbers do not last, this changes them."""
        unmount(self.root)
        run(*self._command[0].split(), *self._command[1:], self.root)


class Disks:
    """Makes filesystems and mounts of tierfs on them, and ends them in the right order."""

    def __init__(self, home, ramdir, stack):
        self.home, self.ramdir, self._stack = home, ramdir, stack
        self._count = 0

    def filesystem(self, kind, fill=lambda root: None):
        self._count += 1
        return Filesystem(self.home / f"{kind}-{self._count}", kind, self._stack, fill)

    def view(self, folder, *options):
        """Stands for another machine's mount of a network directory."""
        return self._show("bindfs", *options, folder)

    def bind(self, folder):
        """The same filesystem at a place where mounts do not hide it from the views."""
        return self._show("mount --bind --make-private", folder)

    def _show(self, *command):
        self._count += 1
        point = self.home / f"view-{self._count}"
        point.mkdir()
        run_or_skip(*command, point)
        self._stack.callback(unmount, point)
        return point

    def workspace(self, path):
        """A Mount that is not yet mounted. close() it to let go of the filesystem early."""
        Path(path).mkdir(exist_ok=True)
        mount = Mount(path, self.ramdir)
        mount.close = functools.cache(mount.close)
        self._stack.callback(mount.close)
        self._stack.enter_context(watchdog(mount))
        return mount


def contents(root):
    """Each file's bytes, and None for each folder, by path as the listings spell it."""
    tops = [path for path in root.iterdir() if path.name != ".tierfs"]
    return {
        str(path.relative_to(root)): path.read_bytes() if path.is_file() else None
        for top in tops
        for path in (top, *top.rglob("*"))
    }


def put(root, files):
    for name, data in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)


def error_of(call, *arguments):
    try:
        call(*arguments)
    except OSError as error:
        return error.errno
    return None
