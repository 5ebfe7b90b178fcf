import os

import pytest

from tests.support.mounts import BIN

# The package reads this when it is imported, which is as the tests are collected.
os.environ.setdefault("TIERFS_LIBRARY", str(BIN.parent / "lib" / "libtierfs.so"))
pytest.register_assert_rewrite("tests.distributed.ranks")


@pytest.fixture
def job(tmp_path, make_mount):
    from tests.distributed.ranks import Job

    return Job(tmp_path, make_mount)
