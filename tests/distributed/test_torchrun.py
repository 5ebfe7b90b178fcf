"""Two nodes under torchrun. tools/trainers has four, and more faults."""

import pytest

from tests.distributed import faults

FAULTS = [*faults.FAULTS[:3], faults.the_job_moves_to_fresh_nodes]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with faults.new_run(tmp_path_factory.mktemp("cluster"), "fsdp", 2) as made:
        yield made


@pytest.mark.parametrize("fault", FAULTS)
def test_the_losses_are_those_of_an_uncut_run_though(run, fault):
    run.meet(fault, FAULTS)
