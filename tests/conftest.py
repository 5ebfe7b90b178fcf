import contextlib
import os
import signal
import tempfile
from pathlib import Path

import pytest

from tests.support.mounts import Mount
from tests.support.watchdog import watchdog

# Under nohup every child would inherit the ignoring of SIGHUP. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture
def ramdir():
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="tierfs-test-") as folder:
        yield Path(folder)


@pytest.fixture
def make_mount(ramdir):
    """Makes a Mount for a folder, not yet mounted, and cleans it up."""
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("/dev/fuse is not available")
    with contextlib.ExitStack() as stack:

        def make(path):
            mount = stack.enter_context(contextlib.closing(Mount(path, ramdir)))
            stack.enter_context(watchdog(mount))
            return mount

        yield make


@pytest.fixture
def workspace(tmp_path, make_mount):
    """An empty directory that is not yet mounted."""
    (tmp_path / "workspace").mkdir()
    return make_mount(tmp_path / "workspace")


@pytest.fixture
def mount(workspace):
    workspace.mount()
    return workspace
