"""Four nodes under torchrun, and shared storage that is a folder or an S3 server."""

import os
import re
import socket
import subprocess
import sys

import pytest

from tests.support.mounts import BIN, CHECKOUT, run, wait_until
from tests.trainers.cluster import SWITCH, Cluster, why_no_cluster
from tests.trainers.node_faults import FAULTS, Run, new_run

# Nothing of the user's own account or proxy may come into it.
S3 = {
    "AWS_ENDPOINT_URL": f"http://{SWITCH}:9000",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "NO_PROXY": SWITCH,
    "no_proxy": SWITCH,
}
READ_WITHOUT_TIERFS = """
import sys, s3fs, torch, torch.distributed.checkpoint as dcp
*older, last = sorted(s3fs.S3FileSystem().ls("bucket/run"), key=lambda key: int(key.split("-")[1]))
state = {"training": {"optimizer": {"state": {"0.weight": {"step": torch.zeros(())}}}}}
dcp.load(state, checkpoint_id=f"s3://{last}")
assert "tierfs" not in sys.modules
print(len(older), int(state["training"]["optimizer"]["state"]["0.weight"]["step"]))
"""


@pytest.fixture
def cluster(tmp_path):
    if reason := why_no_cluster():
        pytest.skip(reason)
    with Cluster(tmp_path) as made:
        yield made


@pytest.fixture(scope="class", params=["fsdp", "ddp"])
def four_nodes(request, tmp_path_factory):
    with new_run(tmp_path_factory.mktemp("cluster"), request.param, 4) as made:
        yield made


class TestFourNodes:
    @pytest.mark.parametrize("fault", FAULTS)
    def test_the_losses_are_those_of_an_uncut_run_though(self, four_nodes, fault):
        four_nodes.meet(fault)


def test_the_script_in_the_docs_resumes_under_tierfs_run(tmp_path, ramdir):
    page = (CHECKOUT / "docs/many-machines.md").read_text()
    (tmp_path / "train.py").write_text(re.search(r"```python\n(.*?)```", page, re.S)[1])
    library = str(BIN.parent / "lib/libtierfs.so")
    variables = {"PYTHONPATH": str(CHECKOUT / "cuda/python"), "TIERFS_LIBRARY": library}

    def train(name, steps):
        (work := tmp_path / name).mkdir(exist_ok=True)
        words = ["tierfs", "run", work, "-o", f"ramdir={ramdir}", "--", sys.executable, "-m"]
        words += ["torch.distributed.run", "--standalone", "--nproc-per-node=2"]
        words += [tmp_path / "train.py", work / "run1", tmp_path / f"shared-{name}", steps]
        return run(*words, env=os.environ | variables, timeout=150).stdout.splitlines()

    uncut = train("uncut", 70)
    assert len(uncut) == 14 and train("cut", 60) + train("cut", 70) == uncut


def test_fresh_nodes_resume_from_s3_and_training_outlasts_its_absence(cluster):
    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex((SWITCH, 9000)) == 0

    def python(script):
        with cluster.switch.inside():
            return run(sys.executable, "-c", script, env=os.environ | S3).stdout

    job = Run(cluster, "fsdp", 2, "s3://bucket/run", ranks_per_node=2, **S3)
    with cluster.switch.inside():
        words = [sys.executable, "-m", "moto.server", f"--host={SWITCH}", "--port=9000"]
        server = cluster.enter_context(subprocess.Popen(words, stderr=subprocess.DEVNULL))
        cluster.callback(server.kill)
        wait_until(is_listening, "the server listens")
    python("import s3fs; s3fs.S3FileSystem().mkdir('bucket')")

    job.go_on(None, 10, "kill")
    job.replace()
    job.go_on(8, 17, "close")
    assert python(READ_WITHOUT_TIERFS).split() == ["1", "17"]
    server.kill()
    job.go_on(17, 19, "kill")
    assert "cannot list s3://bucket/run" in job.log
