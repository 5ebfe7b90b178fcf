"""What needs an interpreter of its own: its exit, its allocator, or a GPU context to ruin."""

import signal
import sys

import pytest
import torch

import tierfs
from tests.cuda.states import step_in, version
from tests.support.mounts import run

PRELUDE = """
import atexit, os, signal, sys, torch, tierfs
path = sys.argv[1]

def version(step, device, size=32 << 20):
    halves = [torch.full((size,), step, dtype=torch.uint8, device=device) for _ in range(2)]
    return {"step": torch.tensor(step), "weights": halves[0], "moments": halves[1]}
"""


@pytest.fixture
def python(model, package_environment):
    def start(script, check=True, **variables):
        command = [sys.executable, "-c", PRELUDE + script, model]
        return run(*command, check=check, env={**package_environment, **variables})

    return start


def test_the_interpreter_waits_for_non_blocking_saves_before_it_exits(model, python, device):
    script = f"""
atexit.register(tierfs.save, version(2, "{device}"), path + ".last", non_blocking=True)
state = version(1, "{device}")
if state["weights"].is_cuda:
    torch.cuda._sleep(500_000_000)
tierfs.save(state, path, non_blocking=True)
"""
    assert "Traceback" not in python(script).stderr
    assert (step_in(model), step_in(f"{model}.last")) == (1, 2)


@pytest.mark.gpu
def test_expandable_segments_are_saved_and_snapshotted(mount, model, python):
    script = """
state = version(1, "cuda")
assert any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
tierfs.save(state, path + ".first")
future = tierfs.save(version(2, "cuda"), path, non_blocking=True)
version(3, "cuda")
torch.cuda.empty_cache()
future.result()
assert tierfs.counters().snapshots == 1
tierfs.flush(os.path.dirname(path))
"""
    python(script, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
    assert step_in(mount.disk / f"{model.name}.first") == 1
    assert step_in(mount.disk / model.name) == 2


@pytest.mark.gpu
def test_a_failed_gpu_gives_errors_that_name_it_and_leaves_the_earlier_version(model, python):
    script = """
state = version(2, "cuda")
true, false = torch.tensor([True, False], device="cuda")
torch._assert_async(true)
for _ in range(3):
    tierfs.save(version(1, "cuda"), path)
torch.cuda._sleep(1_000_000_000)
torch._assert_async(false)
# The first save meets the failure on its way, and the others start after it.
for non_blocking in (False, False, True):
    try:
        future = tierfs.save(state, path, non_blocking=non_blocking)
        future and future.result()
    except Exception as error:
        print("raised", type(error).__name__, repr(str(error)), flush=True)
tierfs.save("the CPU still saves", path + ".note")
os._exit(0)
"""
    done = python(script, check=False)
    assert step_in(model) == 1
    errors = [line for line in done.stdout.splitlines() if line.startswith("raised")]
    assert len(errors) == 3, done
    for error in errors:
        assert error.startswith("raised OSError") and torch.cuda.get_device_name(0) in error, errors
    assert done.returncode == 0, done.stderr
    assert torch.load(f"{model}.note") == "the CPU still saves"


@pytest.mark.gpu
def test_a_trainer_killed_with_its_copy_queued_leaves_the_earlier_version(mount, model, python):
    script = """
state = version(2, "cuda")
for _ in range(3):
    tierfs.save(version(1, "cuda"), path, non_blocking=True).result()
torch.cuda._sleep(3_000_000_000)
tierfs.save(state, path, non_blocking=True)
os.kill(os.getpid(), signal.SIGKILL)
"""
    done = python(script, check=False)
    assert done.returncode == -signal.SIGKILL, done.stderr
    mount.flush()
    assert step_in(mount.disk / model.name) == 1
    tierfs.save(version(3, device="cuda"), model)
    mount.flush()
    assert step_in(mount.disk / model.name) == 3
