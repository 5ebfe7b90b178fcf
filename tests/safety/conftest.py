import os
import subprocess
import sys

import pytest

from tests.safety.devices import LoopDisk, three_disks, unmount, why_no_loop_disk
from tests.support.mounts import TIMEOUT, run


@pytest.fixture
def make_mount(cleanup, make_mount):
    """Asks for `cleanup` first, so that it is torn down last."""
    return make_mount


@pytest.fixture
def make_disk(tmp_path, cleanup):
    def make(kind):
        if reason := why_no_loop_disk(kind):
            pytest.skip(reason)
        return cleanup.enter_context(LoopDisk(tmp_path, kind))

    return make


@pytest.fixture
def make_three_disks(tmp_path, cleanup):
    def make(kind):
        if reason := why_no_loop_disk(kind):
            pytest.skip(reason)
        return cleanup.enter_context(three_disks(tmp_path, kind))

    return make


@pytest.fixture
def disk(make_disk):
    return make_disk("ext4")


@pytest.fixture
def on_disk(disk, make_mount):
    """An empty directory on `disk`, not yet mounted."""
    (disk.root / "workspace").mkdir()
    return make_mount(disk.root / "workspace")


@pytest.fixture
def small_tmpfs(tmp_path, cleanup):
    """As large as Docker's /dev/shm."""
    if os.geteuid() != 0:
        pytest.skip("mounting a tmpfs needs root")
    folder = tmp_path / "tmpfs"
    folder.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=64M", "tmpfs", folder)
    cleanup.callback(unmount, folder)
    return folder


@pytest.fixture
def start_python(cleanup):
    """Starts a script, and returns once it has printed "ready"."""

    def start(script, *arguments):
        command = [sys.executable, "-c", script, *map(str, arguments)]
        process = cleanup.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        )
        cleanup.callback(process.wait, TIMEOUT)
        cleanup.callback(process.kill)
        assert process.stdout.readline() == "ready\n"
        return process

    return start
