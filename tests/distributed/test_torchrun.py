import pytest

from tests.distributed.cluster import Cluster, why_no_cluster
from tests.distributed.faults import Run, meet_every_fault


@pytest.mark.usefixtures("make_mount")  # It skips where there is no FUSE.
def test_two_nodes_train_through_every_fault_as_if_there_were_none(tmp_path):
    if reason := why_no_cluster():
        pytest.skip(reason)
    with Cluster(tmp_path) as cluster:
        meet_every_fault(Run(cluster, "fsdp", 2, tmp_path / "shared"))
