import contextlib

import pytest

from tests.fs.filesystems import Disks
from tests.support.tiers import Tiers
from tests.support.users import require_fuse, require_root


@pytest.fixture
def tiers(workspace, tmp_path):
    return Tiers(workspace, tmp_path)


@pytest.fixture
def disks(tmp_path, ramdir):
    require_root()
    require_fuse()
    with contextlib.ExitStack() as stack:
        yield Disks(tmp_path, ramdir, stack)
