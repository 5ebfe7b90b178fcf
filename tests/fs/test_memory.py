"""What the mount costs in memory besides its RAM tier."""

import ctypes
import mmap
import os
import re

import pytest

from tests.support.mounts import wait_until
from tests.support.writers import MIB


def cached_bytes(path):
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE) as mapped:
        pages = (ctypes.c_ubyte * (len(mapped) // mmap.PAGESIZE))()
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(mapped)))
        assert ctypes.CDLL(None).mincore(start, ctypes.c_size_t(len(mapped)), pages) == 0
    return sum(page & 1 for page in pages) * mmap.PAGESIZE


def test_what_is_read_from_the_disk_is_cached_once(workspace):
    contents = os.urandom(64 * MIB)
    with (workspace.path / "shard").open("wb") as file:
        file.write(contents)
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    if cached_bytes(workspace.disk / "shard") > 0:
        pytest.skip("the temporary folder is itself in RAM")
    workspace.mount()
    assert (workspace.path / "shard").read_bytes() == contents
    wait_until(lambda: cached_bytes(workspace.disk / "shard") < 32 * MIB, "the disk's copy is gone")
    assert cached_bytes(workspace.path / "shard") > 32 * MIB


def test_known_files_count_against_ram_and_the_oldest_are_forgotten(workspace):
    if tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 18):
        pytest.skip("the kernel can be asked to forget files only from Linux 6.18 on")
    count = 60_000
    (workspace.path / "0").touch()
    for number in range(1, count):
        os.mknod(f"{workspace.path}/{number}")
    workspace.mount("ram=64M")
    with (workspace.path / "0").open("rb") as held:
        numbers = [os.stat(f"{workspace.path}/{number}").st_ino for number in range(count)]
        wait_until(lambda: 12 * MIB < workspace.status()["ram_bytes"] <= 17 * MIB, "it has shed")
        assert os.readlink(f"/proc/self/fd/{held.fileno()}") == str(workspace.path / "0")
    assert [os.stat(f"{workspace.path}/{n}").st_ino for n in range(2000)] == numbers[:2000]
    (workspace.path / "1").write_bytes(b"saved")
    workspace.unmount()
    assert (workspace.path / "1").read_bytes() == b"saved"
