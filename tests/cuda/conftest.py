import contextlib
import os
import shutil

import pytest

from tests.support.mounts import BIN, CHECKOUT, is_mounted, run

PACKAGE_FOLDER = CHECKOUT / "cuda" / "python"

# The package reads this when it is imported, which is as the tests are collected.
os.environ.setdefault("TIERFS_LIBRARY", str(BIN.parent / "lib" / "libtierfs.so"))
pytest.register_assert_rewrite("tests.cuda.states", "tests.cuda.raw_client")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a GPU")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["blocking", "non_blocking"])
def non_blocking(request):
    return request.param


@pytest.fixture
def fresh_library(monkeypatch):
    """The package has warned of nothing yet, and keeps no slot for the next test."""
    import tierfs

    monkeypatch.setattr("tierfs._library._warned", set())
    yield
    tierfs.release()


def _end_as_root(mount):
    if mount.pid is not None:
        with contextlib.suppress(ProcessLookupError):
            mount.kill()
    if is_mounted(mount.path):
        run("umount", "--lazy", mount.path)


@pytest.fixture
def make_mount(fresh_library, cleanup, make_mount):
    """Also cleans up in a container that has no fusermount3."""
    with contextlib.ExitStack() as stack:

        def make(path):
            mount = make_mount(path)
            if not shutil.which("fusermount3"):
                stack.callback(_end_as_root, mount)
            return mount

        yield make


@pytest.fixture
def model(mount):
    """A path on a mount. Nothing is there yet."""
    return mount.path / "model.pt"


@pytest.fixture
def plain_folder(fresh_library, tmp_path):
    """An empty folder that is on no mount."""
    (tmp_path / "plain").mkdir()
    return tmp_path / "plain"


@pytest.fixture
def package_environment():
    """For another interpreter that imports the package."""
    folders = [str(PACKAGE_FOLDER), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
