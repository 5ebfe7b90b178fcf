"""Runs a test's work in a forked child that has the hooks, and gives what they reported."""

import os
import warnings
from pathlib import Path

import tierfs
from tests.cuda.children import in_child

DIRECT = "+"


def reports_of(work, *arguments):
    """A line for each save: DIRECT, or a minus and the reason."""
    report = os.memfd_create("tierfs-hooks")
    path = f"/proc/{os.getpid()}/fd/{report}"

    def child():
        os.environ["TIERFS_HOOKS"] = path
        warnings.filterwarnings("ignore", "torch.distributed is disabled|Detected an existing")
        tierfs.patch()
        work(*arguments)

    try:
        assert in_child(child) == 0
        return Path(path).read_text().splitlines()
    finally:
        os.close(report)
