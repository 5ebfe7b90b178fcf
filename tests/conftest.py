import contextlib
import os
import signal
import tempfile
from pathlib import Path

import pytest

from tests.support.mounts import Mount
from tests.support.users import ALICE, ROOT, Sandbox, require_fuse
from tests.support.watchdog import watchdog

# Under nohup every child would inherit the ignoring of SIGHUP. A handler is not inherited.
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)


@pytest.fixture
def cleanup():
    """Undoes in reverse order. In cuda/ and safety/ it does so only after the mounts are gone."""
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def ramdir():
    with tempfile.TemporaryDirectory(dir="/dev/shm", prefix="tierfs-test-") as folder:
        yield Path(folder)


@pytest.fixture
def make_mount(ramdir):
    """Makes a Mount for a folder, not yet mounted, and cleans it up."""
    require_fuse()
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


@pytest.fixture
def sandbox(make_mount, ramdir):
    """Its workspace is not mounted in our namespace, so there it shows the disk."""
    with contextlib.closing(Sandbox(ramdir)) as made:
        yield made


@pytest.fixture
def alices_sandbox(sandbox):
    """The home is hers and /dev/shm is its own, so she can mount with no options."""
    os.chown(sandbox.home, ALICE, ALICE)
    sandbox.shell(ROOT, "mount -t tmpfs none /dev/shm")
    yield sandbox
    sandbox.detach_mounts()
