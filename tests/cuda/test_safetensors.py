"""`save_file` and `load_file` agree with the safetensors package."""

import json
import os

import pytest
import safetensors
import safetensors.torch
import torch

import tierfs
from tests.cuda.states import LARGE, MIB, assert_same_values, noise, save_and_wait

DTYPES = """uint8 int8 uint16 int16 uint32 int32 uint64 int64 float8_e4m3fn float8_e5m2 float16
bfloat16 float32 float64 complex64""".split()  # noqa: SIM905
ODD_NAMES = ["", " ", 'a"b\\c', "line\nbreak\t\x01\x7f", "模型/é.😀", "x" * 5000]


@pytest.fixture
def path(mount):
    return mount.path / "model.safetensors"


def assortment(device):
    """Odd lengths, so that a tensor is aligned only if the writer sees to it."""
    tensors = {}
    for seed, name in enumerate(DTYPES):
        dtype = getattr(torch, name)
        tensors[name] = noise(15 * dtype.itemsize, seed, device).view(dtype).view(3, 5)
    tensors |= {name: noise(3, seed, device) for seed, name in enumerate(ODD_NAMES)}
    tensors["bool"] = (noise(7) > 127).to(device)
    tensors["scalar"] = torch.tensor(2.5, device=device)
    tensors["empty"] = torch.empty(2, 0, device=device)
    tensors["large"] = noise(LARGE + 1, 1, device)
    return tensors


def test_safetensors_reads_what_save_file_writes(mount, path, device, non_blocking):
    tensors = assortment(device)
    save_and_wait(tensors, path, non_blocking, tierfs.save_file)
    assert_same_values(safetensors.torch.load_file(path), tensors)
    mount.unmount()
    assert_same_values(safetensors.torch.load_file(path), tensors)


@pytest.mark.parametrize("name", ["float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu"])
def test_dtypes_that_safetensors_may_not_know_yet_come_back(path, name):
    tensors = {"weight": noise(15).view(getattr(torch, name))}
    tierfs.save_file(tensors, path)
    tierfs.flush(path)
    assert_same_values(tierfs.load_file(path), tensors)


@pytest.mark.parametrize("metadata", [None, {"format": "pt"}, {name: name for name in ODD_NAMES}])
def test_metadata_comes_back(path, metadata):
    tierfs.save_file({"weight": noise(3)}, path, metadata)
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata() == metadata
    assert list(tierfs.load_file(path)) == ["weight"]


def test_a_file_may_have_no_tensors(path):
    tierfs.save_file({}, path)
    assert safetensors.torch.load_file(path) == tierfs.load_file(path) == {}


def test_tied_strided_and_lazy_tensors_are_stored_by_value(path, device):
    grid = torch.arange(24.0).view(4, 6).to(device)
    conjugate = torch.complex(grid.cpu(), grid.cpu()).to(device).conj()
    tensors = {"a": grid, "tied": grid, "turned": grid.t(), "row": grid[2], "conjugate": conjugate}
    tensors |= {"negated": conjugate.imag, "wide": grid[0].expand(3, 6)}
    tensors["parameter"] = torch.nn.Parameter(grid)
    tierfs.save_file(tensors, path)
    assert_same_values(safetensors.torch.load_file(path), tensors)


def test_what_the_format_cannot_hold_is_refused_and_leaves_the_earlier_file(path):
    good = {"weight": noise(3)}
    tierfs.save_file(good, path)
    for tensors in (
        [noise(3)],
        {"a": 1},
        {1: noise(3)},
        {"a\0b": noise(3)},
        {"a": torch.eye(2).to_sparse()},
        {"a": torch.empty(2, device="meta")},
        {"a": torch.zeros(2, dtype=torch.complex128)},
    ):
        with pytest.raises(ValueError):
            tierfs.save_file(tensors, path)
    with pytest.raises(OSError, match="__metadata__"):
        tierfs.save_file({"__metadata__": noise(3)}, path)
    with pytest.raises(TypeError, match="metadata"):
        tierfs.save_file(good, path, {"step": 1})
    assert_same_values(tierfs.load_file(path), good)


def put_in_a_slot(mount, path, tensors):
    tierfs.save_file(tensors, path)


def put_in_a_slot_of_an_earlier_daemon(mount, path, tensors):
    tierfs.save_file(tensors, path)
    mount.kill()
    mount.mount()


def write_through_fuse(mount, path, tensors):
    path.write_bytes(safetensors.torch.save(tensors))


def append_to_a_flushed_half(mount, path, tensors):
    contents = safetensors.torch.save(tensors)
    path.write_bytes(contents[:MIB])
    mount.flush()
    with path.open("ab") as file:
        file.write(contents[MIB:])


def write_with_a_hole(mount, path, tensors):
    contents = safetensors.torch.save(tensors)
    hole = contents.index(bytes(LARGE))
    with path.open("wb") as file:
        file.write(contents[:hole])
        file.seek(LARGE, os.SEEK_CUR)
        file.write(contents[hole + LARGE :])
        file.truncate(len(contents))


def edit_in_a_slot(mount, path, tensors):
    tierfs.save_file(tensors, path)
    at = path.read_bytes().index(bytes(tensors["large"][MIB : MIB + 64].tolist()))
    with path.open("r+b") as file:
        file.seek(at)
        file.write(b"\7" * 5000)
    tensors["large"][MIB : MIB + 5000] = 7


def leave_on_disk_only(mount, path, tensors):
    put_off_a_mount(mount, path, tensors)
    mount.mount()


def put_off_a_mount(mount, path, tensors):
    mount.unmount()
    safetensors.torch.save_file(tensors, path)


@pytest.mark.parametrize(
    "place",
    [
        put_in_a_slot,
        put_in_a_slot_of_an_earlier_daemon,
        write_through_fuse,
        append_to_a_flushed_half,
        write_with_a_hole,
        edit_in_a_slot,
        leave_on_disk_only,
        put_off_a_mount,
    ],
)
def test_load_file_reads_a_file_wherever_its_bytes_are(mount, path, device, place):
    tensors = assortment("cpu") | {"zeros": torch.zeros(LARGE, dtype=torch.uint8)}
    place(mount, path, tensors)
    loaded = tierfs.load_file(path, device)
    assert {tensor.device.type for tensor in loaded.values()} == {device}
    assert_same_values(loaded, tensors)


def test_loaded_tensors_and_the_file_do_not_share_memory(path, device):
    tierfs.save_file({"weight": noise(LARGE, 0, device)}, path)
    kept = tierfs.load_file(path, device)
    tierfs.load_file(path, device)["weight"].zero_()
    assert_same_values(tierfs.load_file(path), kept)
    for seed in (1, 2, 3):
        tierfs.save_file({"weight": noise(LARGE, seed, device)}, path)
    assert_same_values(kept, {"weight": noise(LARGE, 0)})


def test_load_file_says_why_it_cannot_open_a_path(mount):
    os.mkfifo(mount.path / "fifo")
    with pytest.raises(FileNotFoundError, match="absent"):
        tierfs.load_file(mount.path / "absent")
    with pytest.raises(IsADirectoryError):
        tierfs.load_file(mount.path)
    with pytest.raises(OSError, match="not a regular file"):
        tierfs.load_file(mount.path / "fifo")


def framed(header, data=b"\0" * 4):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def entry(shape=(4,), offsets=(0, 4), dtype="U8"):
    return {"dtype": dtype, "shape": shape, "data_offsets": offsets}


MALFORMED = {
    "empty": b"",
    "half_a_length": b"\2\0\0",
    "huge_length": b"\xff" * 16,
    "header_cut_short": framed({"a": entry()})[:20],
    "not_json": framed(b"{nope"),
    "not_utf8": framed(b'{"\xff": 1}'),
    "too_deep": framed(b"[" * 100_000),
    "a_list": framed([]),
    "entry_is_a_number": framed({"a": 1}),
    "no_shape": framed({"a": {"dtype": "U8", "data_offsets": [0, 4]}}),
    "unknown_dtype": framed({"a": entry(dtype="U9")}),
    "dtype_is_a_list": framed({"a": entry(dtype=[])}),
    "negative_sides": framed({"a": entry((-2, -2))}),
    "fractional_side": framed({"a": entry((4.0,))}),
    "sides_that_overflow": framed({"a": entry((2**62, 2**62, 0), (0, 0))}, b""),
    "wrong_size": framed({"a": entry((3,))}),
    "three_offsets": framed({"a": entry(offsets=(0, 4, 4))}),
    "overlap": framed({"a": entry(), "b": entry()}),
    "gap": framed({"a": entry(offsets=(1, 5))}, b"\0" * 5),
    "data_cut_short": framed({"a": entry()}, b"\0"),
    "bytes_left_over": framed({"a": entry()}, b"\0" * 5),
}


@pytest.mark.parametrize("flaw", MALFORMED)
def test_a_malformed_file_is_a_value_error_that_names_it(plain_folder, flaw):
    (plain_folder / "broken").write_bytes(MALFORMED[flaw])
    with pytest.raises(ValueError, match="broken.* is not a valid safetensors file"):
        tierfs.load_file(plain_folder / "broken")


def test_four_bit_floats_agree_with_safetensors(path):
    packed = noise(12).view(3, 4)
    tierfs.save_file({"w": packed.view(torch.float4_e2m1fn_x2)}, path)
    assert torch.equal(safetensors.torch.load_file(path)["w"].view(torch.uint8), packed)
    safetensors.torch.save_file({"w": packed.view(torch.float4_e2m1fn_x2)}, path)
    assert torch.equal(tierfs.load_file(path, backend="pread")["w"].view(torch.uint8), packed)


def test_a_view_of_a_storage_that_was_freed_is_refused(path):
    view = torch.ones(4096)[1024:]
    view.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="no memory"):
        tierfs.save_file({"w": view}, path)
