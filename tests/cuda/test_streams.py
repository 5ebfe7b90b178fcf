"""A save takes its place among a GPU's work, and costs the trainer no GPU memory."""

import zipfile

import pytest
import safetensors.torch
import torch

import tierfs
from tests.cuda.states import (
    MIB,
    assert_same,
    assert_same_values,
    noise,
    save_and_wait,
    step_in,
    version,
)

pytestmark = pytest.mark.gpu

CYCLES_PER_SECOND = 1_500_000_000  # Roughly.
SIZE = 64 * MIB


def stall(seconds=0.2):
    """Queues a long kernel in the current stream."""
    torch.cuda._sleep(int(seconds * CYCLES_PER_SECOND))


def set_step(state, step):
    for tensor in state.values():
        tensor.fill_(step)


def warm_up(state, path, non_blocking=True):
    """Loading a kernel or pinning a slot may wait for the GPU, which would hide a missing wait."""
    stall(0)
    set_step(state, 0)
    for _ in range(3):
        save_and_wait(state, path, non_blocking)


def allocate_all_but(size):
    torch.cuda.empty_cache()
    return torch.empty(torch.cuda.mem_get_info()[0] - size, dtype=torch.uint8, device="cuda")


@pytest.fixture(autouse=True)
def _empty_card():
    yield
    torch.cuda.synchronize()
    torch.cuda.empty_cache()


@pytest.fixture(params=["default_stream", "side_stream"])
def stream(request):
    side = request.param == "side_stream"
    with torch.cuda.stream(torch.cuda.Stream() if side else torch.cuda.default_stream()):
        yield


def test_the_file_has_the_output_of_a_kernel_that_was_still_queued(model, stream, non_blocking):
    state = version(0, SIZE, "cuda")
    warm_up(state, model, non_blocking)
    stall()
    set_step(state, 1)
    save_and_wait(state, model, non_blocking)
    tierfs.flush(model)
    assert step_in(model) == 1


@pytest.mark.filterwarnings("ignore::tierfs.SlowPathWarning")
def test_a_save_off_a_mount_also_waits_for_a_queued_kernel(plain_folder, stream):
    state, path = version(0, SIZE, "cuda"), plain_folder / "model.pt"
    warm_up(state, path)
    stall()
    set_step(state, 1)
    tierfs.save(state, path)
    assert step_in(path) == 1


def test_the_file_has_what_a_queued_copy_puts_in_a_pinned_tensor(model, stream, non_blocking):
    source = version(1, SIZE, "cuda")
    state = {name: tensor.pin_memory() for name, tensor in version(0, SIZE).items()}
    warm_up(state, model, non_blocking)
    stall()
    for name, tensor in state.items():
        tensor.copy_(source[name], non_blocking=True)
    save_and_wait(state, model, non_blocking)
    tierfs.flush(model)
    assert step_in(model) == 1


@pytest.mark.parametrize("card", ["roomy", "full"])
def test_state_may_change_as_soon_as_a_non_blocking_save_returns(model, stream, card):
    state = version(0, SIZE, "cuda")
    warm_up(state, model)
    filler = allocate_all_but(512 * MIB) if card == "full" else None
    before = tierfs.counters().snapshots
    stall()
    set_step(state, 1)
    future = tierfs.save(state, model, non_blocking=True)
    set_step(state, 2)
    future.result(60)
    del filler
    tierfs.flush(model)
    assert step_in(model) == 1
    assert tierfs.counters().snapshots - before == (card == "roomy")


def test_memory_may_be_freed_and_reused_as_soon_as_a_non_blocking_save_returns(mount, stream):
    warm_up(version(0, 8 * MIB, "cuda"), mount.path / "0.pt")
    stall()
    futures = [
        tierfs.save(version(step, 8 * MIB, "cuda"), mount.path / f"{step}.pt", non_blocking=True)
        for step in range(6)
    ]
    tierfs.flush(mount.path)
    for step, future in enumerate(futures):
        assert future.result(60) is None
        assert step_in(mount.disk / f"{step}.pt") == step


def test_a_snapshot_takes_no_memory_from_the_trainer(model):
    state = version(0, 2 * SIZE, "cuda")
    warm_up(state, model)
    most = len(allocate_all_but(SIZE))
    torch.cuda.empty_cache()
    before = tierfs.counters().snapshots
    stall()
    set_step(state, 1)
    future = tierfs.save(state, model, non_blocking=True)
    torch.empty(most, dtype=torch.uint8, device="cuda").zero_()
    future.result(60)
    assert tierfs.counters().snapshots == before + 1
    tierfs.flush(model)
    assert step_in(model) == 1


def test_a_transposed_tensor_is_saved_from_a_card_with_no_room_to_pack_it(mount):
    tensors = {"weight": noise(2 * SIZE, 1, "cuda").view(4096, -1).t()}
    path = mount.path / "model.safetensors"
    tierfs.save_file(tensors, path)
    filler = allocate_all_but(SIZE)
    save_and_wait(tensors, path, True, tierfs.save_file)
    del filler
    assert_same_values(safetensors.torch.load_file(path), tensors)


def test_a_daemon_killed_during_the_copy_gives_an_error_in_the_future(mount, model):
    state = version(0, SIZE, "cuda")
    warm_up(state, model)
    stall(2)
    set_step(state, 1)
    future = tierfs.save(state, model, non_blocking=True)
    mount.kill()
    assert isinstance(future.exception(60), OSError)
    mount.mount()
    assert step_in(model) == 0


def test_checksums_hold_at_every_alignment_and_awkward_size(mount, non_blocking):
    memory = noise(3 * MIB, 1, "cuda")
    sizes = [edge + off for edge in (2, 16, 32, 4096, MIB, 2 * MIB) for off in (-1, 0, 1)]
    tensors = {
        f"{start}+{size}": memory[start : start + size]
        for start in (0, 1, 3, 4, 8, 15, 17)
        for size in sizes
    }
    save_and_wait(tensors, mount.path / "slices.safetensors", non_blocking, tierfs.save_file)
    tierfs.flush(mount.path)
    assert_same_values(safetensors.torch.load_file(mount.disk / "slices.safetensors"), tensors)


def test_the_gpu_checksums_its_own_tensors_and_no_others(model):
    state = [noise(5 * MIB + 3, 1, "cuda"), noise(MIB, 2), noise(17, 3, "cuda")]
    before = tierfs.counters().gpu_checked_bytes
    tierfs.save(state, model)
    with zipfile.ZipFile(model) as archive:
        assert archive.testzip() is None
    assert tierfs.counters().gpu_checked_bytes - before == 5 * MIB + 3 + 17


def test_a_load_comes_after_the_work_in_the_current_stream(mount, stream):
    tensors, path = {"weight": noise(SIZE, 1)}, mount.path / "model.safetensors"
    tierfs.save_file(tensors, path)
    # The load gets this memory from PyTorch's cache while the fill is still queued.
    earlier = torch.zeros(SIZE, dtype=torch.uint8, device="cuda")
    stall()
    earlier.fill_(7)
    del earlier
    assert_same_values(tierfs.load_file(path, "cuda"), tensors)


def test_one_file_takes_tensors_from_two_gpus(model, non_blocking):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    state = [noise(4 * MIB, seed, f"cuda:{seed % 2}") for seed in range(4)]
    with torch.cuda.device(1):
        stall()
        state[1].fill_(7)
    save_and_wait(state, model, non_blocking)
    tierfs.flush(model)
    assert_same(torch.load(model), state)
    assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8], ids=["quick", "general"])
def test_memory_of_another_stream_may_be_freed_and_reused_at_once(model, dtype):
    warm_up(version(0, 2 * SIZE, "cuda"), model)
    weights = torch.ones(SIZE, dtype=dtype, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        stall(1)
        future = tierfs.save(weights, model, non_blocking=True)
    del weights
    torch.full((SIZE,), 2, dtype=dtype, device="cuda")
    future.result(60)
    assert bool((torch.load(model) == 1).all())
