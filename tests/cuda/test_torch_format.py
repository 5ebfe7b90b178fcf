"""What `tierfs.save` writes, torch.load reads as if torch.save had written it."""

import collections
import shutil
import zipfile
import zlib
from pathlib import Path

import pytest
import torch

import tierfs
from tests.cuda.states import LARGE, MIB, assert_same, noise, save_and_wait, through_torch

GIB = 1 << 30


class Tagged(torch.Tensor):
    pass


def network(device):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(8, 16), torch.nn.LayerNorm(16), torch.nn.Linear(16, 1)]
    return torch.nn.Sequential(*layers).to(device)


def train(net, optimizer, device):
    optimizer.zero_grad()
    loss = net(torch.linspace(-1, 1, 32, device=device).view(4, 8)).square().mean()
    loss.backward()
    optimizer.step()
    return loss.item()


def grid(device):
    return torch.arange(24.0, device=device).view(4, 6)


def typed(names, device):
    return [noise(64, 1, device).view(getattr(torch, name)) for name in names.split()]


def with_attribute(tensor):
    tensor.note = {"scale": torch.ones(2), "name": "embedding"}
    return tensor


KINDS = {
    "plain_values": lambda _: [None, True, 2**70, 0.1, "é", b"\0\xff", {1: (2, {3})}, torch.int8],
    "nothing": lambda _: {},
    "bare_tensor": grid,
    "mixed_devices": lambda on: collections.OrderedDict(a=grid(on), b=grid("cpu"), c=grid(on)),
    "non_contiguous": lambda on: [grid(on).t(), grid(on)[:, ::2], grid(on)[0].expand(3, 6)],
    "views": lambda on: [*grid(on).unbind(), grid(on)[1:3, 2:]],
    "empty": lambda on: [torch.empty(0, device=on), torch.empty(3, 0, device=on), grid(on)[:0]],
    "scalar": lambda on: torch.tensor(2.5, device=on),
    "floats": lambda on: typed("bfloat16 float16 float32 float64", on),
    "integers": lambda on: [*typed("int8 int16 int32 int64", on), grid(on) > 7],
    "newer_dtypes": lambda on: typed("float8_e4m3fn float8_e5m2 uint16 uint32 uint64", on),
    "complex": lambda on: typed("complex64 complex128", on),
    "conjugate": lambda on: torch.complex(grid("cpu"), grid("cpu")).to(on).conj(),
    "parameters": lambda on: [torch.nn.Parameter(grid(on), learns) for learns in (True, False)],
    "subclass": lambda on: grid(on).as_subclass(Tagged),
    "attributes": lambda on: with_attribute(grid(on)),
    "sparse": lambda on: grid("cpu").to_sparse().to(on),
    "meta": lambda _: torch.empty(3, 4, device="meta"),
    "module": network,
}


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_each_kind_of_state_loads_as_from_torch_save(mount, device):
    states = {f"{kind}.pt": make(device) for kind, make in KINDS.items()}
    for name, state in states.items():
        tierfs.save(state, mount.path / name)
    tierfs.flush(mount.path)
    for name, state in states.items():
        print("loading", name)
        for folder in (mount.path, mount.disk):
            assert_same(torch.load(folder / name, weights_only=False), through_torch(state))


@pytest.mark.filterwarnings("ignore:.*(quantize|TypedStorage)")
def test_quantized_tensors_load_as_from_torch_save(model):
    scales, zeros = torch.full((4,), 0.5), torch.arange(4)
    state = [
        torch.quantize_per_tensor(grid("cpu"), 0.5, 3, torch.qint8),
        torch.quantize_per_channel(grid("cpu"), scales, zeros, 0, torch.quint8),
    ]
    tierfs.save(state, model)
    assert_same(torch.load(model), through_torch(state))


def test_a_checkpoint_loads_in_every_way_with_and_without_the_mount(
    mount, model, device, non_blocking
):
    net = network(device)
    optimizer = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)
    train(net, optimizer, device)
    state = {"net": net.state_dict(), "optimizer": optimizer.state_dict(), "epoch": 3}
    state["buffer"] = noise(LARGE + 1, 1, device)
    save_and_wait(state, model, non_blocking)
    for end in (mount.flush, mount.unmount):
        end()
        for options in ({"weights_only": False}, {"weights_only": True}, {"mmap": True}):
            assert_same(torch.load(model, **options), through_torch(state))
        with zipfile.ZipFile(model) as archive:
            assert archive.testzip() is None


def test_resuming_gives_the_same_next_losses(model, device):
    def start():
        net = network(device)
        return net, torch.optim.AdamW(net.parameters(), lr=0.01)

    running = start()
    train(*running, device)
    future = tierfs.save([part.state_dict() for part in running], model, non_blocking=True)
    losses = [train(*running, device) for _ in range(3)]
    future.result(60)
    resumed = start()
    for part, state in zip(resumed, torch.load(model), strict=True):
        part.load_state_dict(state)
    assert [train(*resumed, device) for _ in range(3)] == losses


def test_tied_tensors_are_stored_once_and_stay_tied(model, device):
    weight = torch.zeros(MIB, dtype=torch.uint8, device=device)
    tierfs.save({"input": weight, "output": weight.detach(), "tail": weight[-4:]}, model)
    assert model.stat().st_size < 1.1 * MIB
    loaded = torch.load(model)
    loaded["input"][-1] = 7
    assert loaded["output"][-1] == loaded["tail"][-1] == 7


def test_one_storage_viewed_as_two_types_is_refused_as_by_torch_save(mount, model):
    floats = grid("cpu")
    for save in (lambda state, _: through_torch(state), tierfs.save):
        with pytest.raises(RuntimeError, match="view .* types"):
            save([floats, floats.view(torch.int32)], model)
    assert not model.exists()


def test_state_that_cannot_be_pickled_leaves_the_earlier_file(model):
    tierfs.save("earlier", model)
    with pytest.raises(TypeError, match="pickle"):
        tierfs.save([grid("cpu"), (step for step in range(3))], model)
    assert torch.load(model) == "earlier"


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
def test_the_pickle_protocol_is_the_callers(model):
    tierfs.save(grid("cpu"), model, pickle_protocol=4)
    with zipfile.ZipFile(model) as archive:
        assert archive.read("archive/data.pkl").startswith(b"\x80\x04")
    assert_same(torch.load(model, weights_only=False), grid("cpu"))


@pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")
def test_an_archive_holds_more_than_65535_members(mount, model):
    # Bare storages, since so many tensors take seconds to pickle and rebuild.
    storages = [torch.UntypedStorage(1).fill_(key % 251) for key in range(66_000)]
    tierfs.save(storages, model)
    tierfs.flush(model)
    with zipfile.ZipFile(mount.disk / model.name) as archive:
        assert len(archive.namelist()) > len(storages)
        assert archive.read("archive/data/65999") == bytes([65_999 % 251])
    loaded = torch.load(mount.disk / model.name, weights_only=False, mmap=True)
    assert [each.untyped()[0] for each in loaded[::999]] == [each[0] for each in storages[::999]]


def available_memory():
    lines = Path("/proc/meminfo").read_text().splitlines()
    host = next(int(line.split()[1]) << 10 for line in lines if line.startswith("MemAvailable"))
    limit = Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else "max"
    return host if text == "max" else min(host, int(text))


def test_a_tensor_over_4_gib_and_the_member_after_it_load(workspace, device):
    if available_memory() < 12 * GIB or shutil.disk_usage(workspace.ramdir).free < 6 * GIB:
        pytest.skip("needs 12 GiB of memory, and 6 GiB in /dev/shm")
    if device == "cuda" and torch.cuda.mem_get_info()[0] < 5 * GIB:
        pytest.skip("needs 5 GiB on the GPU")
    workspace.mount("ram=5G")
    model = workspace.path / "model.pt"
    # Pages that are never written take no memory.
    huge = torch.empty(4 * GIB + 4099, dtype=torch.uint8, device=device)
    marks = [slice(at, at + 4096) for at in (0, 2 * GIB - 7, 4 * GIB - 7, len(huge) - 4096)]
    for seed, mark in enumerate(marks):
        huge[mark] = noise(4096, seed)
    tierfs.save({"huge": huge, "after": grid(device)}, model)

    loaded = torch.load(model, mmap=True, map_location="cpu")
    assert loaded["huge"].shape == huge.shape
    for mark in marks:
        assert torch.equal(loaded["huge"][mark], huge[mark].cpu())
    assert_same(loaded["after"], grid("cpu"))
    with zipfile.ZipFile(model) as archive:
        assert archive.getinfo("archive/data/0").file_size == len(huge)
        assert archive.getinfo("archive/data/1").header_offset > 4 * GIB
        # Reading it all back through the mount would take several times as long.
        assert zlib.crc32(huge.cpu().numpy()) == archive.getinfo("archive/data/0").CRC
        assert archive.read("archive/data/1") == grid("cpu").numpy().tobytes()


@pytest.mark.filterwarnings("ignore:Named tensors")
def test_a_named_tensor_is_refused_as_by_torch_save(model):
    with pytest.raises(RuntimeError, match="Named tensors"):
        tierfs.save(torch.ones(2, names=("batch",)), model)
