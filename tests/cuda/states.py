"""Making the states that these tests save, and comparing what comes back."""

import io

import torch

import tierfs

MIB = 1 << 20
# The daemon copies a save of up to 2 MiB out of its slot, and leaves a larger one there.
SMALL, LARGE = 4096, 3 * MIB


def noise(size, seed=0, device="cpu"):
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(256, (size,), dtype=torch.uint8, generator=generator).to(device)


def version(step, size=LARGE, device="cpu"):
    """Every byte tells the step, so that a mixture of two versions shows."""
    halves = {
        name: torch.full((size // 2,), step % 256, dtype=torch.uint8, device=device)
        for name in ("weights", "moments")
    }
    return {"step": torch.tensor(step), **halves}


def step_of(state):
    """Fails unless the state is one whole version."""
    step = int(state["step"])
    for name in ("weights", "moments"):
        assert [int(end) for end in state[name].aminmax()] == [step % 256] * 2
    return step


def step_in(file):
    return step_of(torch.load(file, weights_only=True))


def through_torch(state):
    """What `state` is after torch.save and torch.load."""
    return torch.load(io.BytesIO(torch_bytes(state)), weights_only=False)


def torch_bytes(state):
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return buffer.getvalue()


def save_and_wait(state, path, non_blocking, save=tierfs.save):
    future = save(state, path, non_blocking=non_blocking)
    assert (future.result(60) if non_blocking else future) is None


def bits(tensor):
    """The values as bytes on the CPU, so that every dtype compares, and NaN with itself."""
    packed = tensor.detach().cpu().resolve_conj().resolve_neg()
    return packed.reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8)


def assert_same_values(got, wanted):
    """Of two dicts of tensors, wherever they are and however they are laid out."""
    assert got.keys() == wanted.keys()
    for name, tensor in wanted.items():
        assert (got[name].dtype, got[name].shape) == (tensor.dtype, tensor.shape), name
        assert torch.equal(bits(got[name]), bits(tensor)), name


def _assert_same_tensor(got, wanted):
    for quality in ("dtype", "shape", "device", "layout", "requires_grad"):
        assert getattr(got, quality) == getattr(wanted, quality), quality
    assert_same(vars(got), vars(wanted))
    if wanted.is_meta:
        return
    if wanted.is_quantized:
        got, wanted = got.dequantize(), wanted.dequantize()
    elif wanted.layout != torch.strided:
        got, wanted = got.to_dense(), wanted.to_dense()
    assert (got.stride(), got.storage_offset()) == (wanted.stride(), wanted.storage_offset())
    assert torch.equal(bits(got), bits(wanted))


def assert_same(got, wanted):
    """Of any two states: the same types, order, devices, layouts and bits."""
    assert type(got) is type(wanted)
    if isinstance(wanted, torch.Tensor):
        _assert_same_tensor(got, wanted)
    elif isinstance(wanted, torch.nn.Module):
        assert repr(got) == repr(wanted)
        assert_same(got.state_dict(), wanted.state_dict())
    elif isinstance(wanted, dict):
        assert list(got) == list(wanted)
        assert_same(list(got.values()), list(wanted.values()))
    elif isinstance(wanted, list | tuple):
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    else:
        assert got == wanted
