"""Saves larger than the RAM tier, or than its tmpfs, still succeed and are still whole."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.safety.devices import MIB, fill
from tests.safety.files import names
from tests.support.writers import noise

BLOCK = noise(MIB, 0)


def block(name, index):
    return f"{name} {index}".encode().ljust(32) + BLOCK[32:]


def save(path, blocks):
    with open(path, "wb", buffering=0) as file:
        for index in range(blocks):
            assert file.write(block(path.name, index)) == MIB


def is_whole(path, blocks):
    with open(path, "rb") as file:
        same = all(file.read(MIB) == block(path.name, index) for index in range(blocks))
        return same and not file.read(1)


@contextlib.contextmanager
def watched(mount, limit, file_size):
    """Checks all the while what the tmpfs really holds, and that no partial file is on disk."""
    done = threading.Event()

    def watch():
        while True:
            with contextlib.suppress(FileNotFoundError):  # The journal is replaced now and then.
                assert sum(path.stat().st_blocks for path in mount.ramdir.rglob("*")) * 512 <= limit
            assert mount.status()["ram_bytes"] <= limit
            for name in names(mount.disk):
                assert (mount.disk / name).stat().st_size == file_size
            if done.wait(0.01):
                return

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            yield
        finally:
            done.set()
        watching.result()


@pytest.mark.parametrize("writers", [1, 32])
def test_saving_four_times_the_limit_succeeds_within_it(workspace, writers):
    workspace.mount("ram=64M")
    blocks = 256 // writers
    paths = [workspace.path / f"shard-{index}" for index in range(writers)]
    with watched(workspace, 64 * MIB, blocks * MIB):
        with ThreadPoolExecutor(writers) as pool:
            list(pool.map(save, paths, [blocks] * writers))
        assert all(is_whole(path, blocks) for path in paths)
        workspace.flush()
    workspace.unmount()
    for path in paths:
        assert is_whole(path, blocks)
        path.unlink()


def test_a_save_that_is_spilling_leaves_the_old_version_on_disk(workspace):
    (workspace.path / "model.bin").write_bytes(b"old")
    workspace.mount("ram=8M")
    with open(workspace.path / "model.bin", "wb", buffering=0) as file:
        for index in range(24):
            file.write(block("model.bin", index))
        assert "model.bin" in workspace.flush().stderr
        assert workspace.status()["spilled_bytes"] > 0
        assert (workspace.disk / "model.bin").read_bytes() == b"old"
    workspace.flush()
    assert is_whole(workspace.disk / "model.bin", 24)


def test_a_small_tmpfs_lowers_the_limit_with_a_message(workspace, small_tmpfs):
    message = workspace.mount(f"ram=1G,ramdir={small_tmpfs}").stderr
    assert "limited" in message and "tmpfs" in message
    assert workspace.status()["ram_limit_bytes"] < 64 * MIB
    save(workspace.path / "model", 80)
    workspace.unmount()
    assert is_whole(workspace.path / "model", 80)


@pytest.mark.parametrize("left", [0, 3 * MIB])
def test_saves_succeed_when_another_program_fills_the_tmpfs(workspace, small_tmpfs, left):
    workspace.mount(f"ram=32M,ramdir={small_tmpfs}")
    save(workspace.path / "before", 2)
    fill(small_tmpfs, leave=left)
    save(workspace.path / "after", 16)
    for index in range(200):
        (workspace.path / f"small-{index}").write_text(str(index))
    workspace.unmount()
    assert is_whole(workspace.path / "before", 2) and is_whole(workspace.path / "after", 16)
    for index in range(200):
        assert (workspace.path / f"small-{index}").read_text() == str(index)


def test_a_tmpfs_that_is_already_full_is_reported_and_saves_still_succeed(workspace, small_tmpfs):
    fill(small_tmpfs)
    assert "No space left" in workspace.mount(f"ramdir={small_tmpfs}").stderr
    save(workspace.path / "model", 8)
    workspace.unmount()
    assert is_whole(workspace.path / "model", 8)
