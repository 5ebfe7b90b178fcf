"""What the first release, commit ec23a56, leaves behind when its daemon is killed.

leftovers.tar.xz holds an ext4 image, since stored records name inodes, and the RAM tier. To make it
anew, build that commit, and run this as root from the top of the repository:

    TIERFS_BIN=ITS_BUILD/bin unshare --mount python -m tests.release.leftovers
"""

import contextlib
import fcntl
import io
import os
import tarfile
import zipfile
from pathlib import Path

from tests.cuda.raw_client import RawClient
from tests.safety.devices import MIB, unmount
from tests.support.mounts import Mount, run

ARCHIVE = Path(__file__).with_name("leftovers.tar.xz")
# The records hold the absolute paths of the RAM tier, the cold tier and the mirror.
HOME = Path("/dev/shm/tierfs-first-release")
IMAGE, RAM, DISK = HOME / "disk.img", HOME / "ram", HOME / "disk"
WORKSPACE, COLD, MIRROR = DISK / "workspace", DISK / "cold", DISK / "mirror"
OPTIONS = f"ram=8M,ramdir={RAM},cold={COLD},mirror={MIRROR}"


def checkpoint(label, size=3000):
    """A complete file of a known format, which compresses to almost nothing."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("data"), (label.encode() * size)[:size])
    return buffer.getvalue()


KEPT = checkpoint("kept")
FRAGMENT = checkpoint("fragment")[:1000]
SPILLED = checkpoint("spilled", 9 * MIB)
FLUSHED = {
    name: checkpoint(name)
    for name in (
        "versioned.zip",
        "rewritten.zip",
        "held.zip",
        "renamed.zip",
        "removed.zip",
        "old-folder/inner.zip",
        "removed-folder/inner.zip",
        "cold.zip",
        "cold-renamed.zip",
    )
}
# What programs saw last. The disk gets the same, but for the fragment.
LAST_SEEN = {
    "versioned.zip": FLUSHED["versioned.zip"],
    "rewritten.zip": checkpoint("again"),
    "held.zip": FRAGMENT,
    "new-name.zip": FLUSHED["renamed.zip"],
    "new-folder/inner.zip": FLUSHED["old-folder/inner.zip"],
    "cold.zip": FLUSHED["cold.zip"],
    "cold-new-name.zip": FLUSHED["cold-renamed.zip"],
    "fresh/saved.zip": checkpoint("fresh"),
    "direct.zip": checkpoint("direct", 2 * MIB),
    "spilled.zip": SPILLED,
}


@contextlib.contextmanager
def home():
    """An empty tmpfs at HOME. Runs of the tests on one machine take turns to have it."""
    with contextlib.ExitStack() as stack:
        turn = os.open(HOME.parent, os.O_RDONLY)
        stack.callback(os.close, turn)
        fcntl.flock(turn, fcntl.LOCK_EX)
        HOME.mkdir(exist_ok=True)
        stack.callback(HOME.rmdir)
        run("mount", "-t", "tmpfs", "-o", "size=128M,mode=0700", "tmpfs", HOME)
        stack.callback(unmount, HOME)
        DISK.mkdir()
        yield


@contextlib.contextmanager
def mounted_image():
    run("mount", "-t", "ext4", "-o", "loop", IMAGE, DISK)
    try:
        yield
    finally:
        unmount(DISK)


def _save(name, contents):
    (WORKSPACE / name).parent.mkdir(exist_ok=True)
    (WORKSPACE / name).write_bytes(contents)


def _work_until_killed(mount):
    mount.mount(OPTIONS)
    _save("versioned.zip", KEPT)
    mount.flush()
    for name, contents in FLUSHED.items():
        _save(name, contents)
    mount.flush()
    for name in ("cold.zip", "cold-renamed.zip"):
        run("tierfs", "demote", WORKSPACE / name)
    mount.flush()
    flushes = mount.status()["flushes"]

    for old, new in (
        ("renamed.zip", "new-name.zip"),
        ("old-folder", "new-folder"),
        ("cold-renamed.zip", "cold-new-name.zip"),
    ):
        (WORKSPACE / old).rename(WORKSPACE / new)
    (WORKSPACE / "removed.zip").unlink()
    (WORKSPACE / "removed-folder/inner.zip").unlink()
    (WORKSPACE / "removed-folder").rmdir()
    for name in ("rewritten.zip", "held.zip", "fresh/saved.zip"):
        _save(name, LAST_SEEN[name])
    with RawClient(mount) as client:
        direct = LAST_SEEN["direct.zip"]
        client.commit(client.fill(direct), direct, WORKSPACE / "direct.zip")
    # A spill asks for a flush at the next pause, so it comes last.
    _save("spilled.zip", SPILLED)
    status = mount.status()
    mount.kill()
    assert status["flushes"] == flushes and not (mount.disk / "fresh").exists()
    assert [held["path"] for held in status["held_back"]] == ["held.zip"]
    assert list((mount.disk / ".tierfs/spill").iterdir()) and list(RAM.glob("*/direct-*"))


def _make():
    with home():
        RAM.mkdir()
        run("mkfs.ext4", "-q", "-b", 4096, "-m", 0, "-N", 256, "-O", "^has_journal", IMAGE, "48M")
        with mounted_image():
            for folder in (WORKSPACE, COLD, MIRROR):
                folder.mkdir()
            with contextlib.closing(Mount(WORKSPACE, RAM)) as mount:
                _work_until_killed(mount)
        with tarfile.open(ARCHIVE, "w:xz") as archive:
            for path in (IMAGE, RAM):
                archive.add(path, path.name)


if __name__ == "__main__":
    _make()
