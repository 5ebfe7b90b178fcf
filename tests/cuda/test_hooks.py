"""A hooked torch.save or save_file goes direct, or leaves the save to the original."""

import inspect
import io
import os
import pickle
import resource
import signal
import tempfile
import zipfile
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch
from safetensors.torch import save_file as bound_at_import
from torch.utils.serialization import config

import tierfs
from tests.cuda.children import in_child
from tests.cuda.hooked import DIRECT, reports_of
from tests.cuda.states import (
    MIB,
    assert_same,
    assert_same_values,
    step_in,
    step_of,
    through_torch,
    version,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def trained_state():
    model = torch.nn.Sequential(torch.nn.Embedding(512, 64), torch.nn.Linear(64, 512))
    model[1].weight = model[0].weight
    optimizer = torch.optim.AdamW(model.parameters())
    model(torch.arange(8)).sum().backward()
    optimizer.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "whole": model}


def test_every_way_to_call_torch_save_goes_direct_and_loads_as_the_original_would(mount):
    state = trained_state()

    def work():
        os.chdir(mount.path)
        torch.save(state, "0")
        torch.save(state, Path("1"), pickle, 2)
        torch.save(f=mount.path / "2", obj=state, pickle_protocol=4)
        torch.serialization.save(state, "3", _use_new_zipfile_serialization=True)
        torch.save(state, "4 \udcff\n")

    assert reports_of(work) == [DIRECT] * 5
    assert mount.status()["direct_saves"] == 5
    for path in mount.path.iterdir():
        with path.open("rb") as file:
            assert_same(torch.load(file, weights_only=False), through_torch(state))


def test_safetensors_goes_direct_under_every_name(mount):
    def work():
        safetensors.torch.save_file(version(1), mount.path / "a", metadata={"format": "pt"})
        bound_at_import(tensors=version(1), filename=str(mount.path / "b"))
        safetensors.torch.save_model(trained_state()["whole"], mount.path / "tied")

    assert reports_of(work) == [DIRECT] * 3
    for name in "ab":
        assert_same_values(safetensors.torch.load_file(mount.path / name), version(1))
    with safetensors.safe_open(mount.path / "a", "pt") as file:
        assert file.metadata() == {"format": "pt"}
    safetensors.torch.load_model(trained_state()["whole"], mount.path / "tied")


def linked(path):
    torch.serialization.save.__wrapped__(version(0), path)
    os.link(path, path.with_name("other"))
    torch.save(version(1), path)
    assert step_in(path.with_name("other")) == 1


def symlinked(path):
    torch.serialization.save.__wrapped__(version(0), path.with_name("earlier"))
    path.with_name("latest").symlink_to("earlier")
    torch.save(version(1), path)
    safetensors.torch.save_file(version(1), path.with_name("latest"))
    assert step_in(path.with_name("earlier")) == 0


def labelled(path):
    path.touch()
    os.setxattr(path, "user.label", b"kept")
    torch.save(version(1), path)
    assert os.getxattr(path, "user.label") == b"kept"


def held_open(path):
    with path.open("w+b") as file:
        torch.save(version(1), path)
        assert step_in(file) == 1


def opened(path):
    with path.open("wb") as file:
        torch.save(version(1), file)


def of_a_later_release(path):
    torch.__version__ = "3.0.0"
    torch.save(version(1), path)


def aligned_to_pages(path):
    config.save.storage_alignment = 4096
    torch.save(version(1), path)


def with_little_address_space(path):
    state = version(1, 64 * MIB)
    torch.save(version(0), path.with_name("before"))
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 32 * MIB, -1))
    torch.save(state, path)


UNUSUAL = {
    "other names": linked,
    "symlink": symlinked,
    "extended attributes": labelled,
    "is open": held_open,
    "an open file": opened,
    "do not know torch 3.0.0": of_a_later_release,
    "memory": with_little_address_space,
    "align storages": aligned_to_pages,
    "or format": lambda path: torch.save(version(1), path, _use_new_zipfile_serialization=False),
    "has no room": lambda path: torch.save(version(1, 160 * MIB), path),
}


@pytest.mark.parametrize("reason", UNUSUAL)
def test_anything_unusual_is_saved_by_the_original_and_reaches_the_disk(workspace, reason):
    workspace.mount("ram=128M")
    *before, last = reports_of(UNUSUAL[reason], workspace.path / "model.pt")
    assert reason in last and set(before) <= {DIRECT}
    workspace.flush()
    assert step_in(workspace.disk / "model.pt") == 1
    assert sorted(os.listdir(workspace.path)) == sorted({*os.listdir(workspace.disk)} - {".tierfs"})


def test_other_targets_are_left_alone(plain_folder):
    def work():
        torch.save(version(1), io.BytesIO())
        torch.save(version(1), plain_folder / "model.pt")
        torch.save(version(1), os.devnull)

    assert reports_of(work) == ["-the path is not on a tierfs mount"] * 2
    assert "model/.format_version" in zipfile.ZipFile(plain_folder / "model.pt").namelist()


def failure_of(save, *arguments):
    with pytest.raises(Exception) as failure:  # noqa: B017
        save(*arguments)
    return failure.type, failure.value.__context__ is None


def test_a_save_that_the_original_refuses_fails_as_it_would(mount):
    path, square = mount.path / "model", torch.ones(4, 4)
    calls = [
        (torch, "save", {"x": (n for n in ())}, path),
        (torch, "save", {}, mount.path / "missing" / "model"),
        (torch, "save", {}, mount.path),
        (torch, "save", [square, square.view(torch.int32)], path),
        (torch, "save", {}),
        (safetensors.torch, "save_file", {"a": square, "b": square}, path),
        (safetensors.torch, "save_file", {"a": square.T[1:]}, path),
        (safetensors.torch, "save_file", {"a": square.to_sparse()}, path),
        (safetensors.torch, "save_file", {"a": 1}, path),
        (safetensors.torch, "save_file", {"a": square}, path, {"number": 1}),
        (safetensors.torch, "save_file", [square], path),
        (safetensors.torch, "save_file", {"a": square}),
    ]

    def failures():
        return [failure_of(getattr(owner, name), *arguments) for owner, name, *arguments in calls]

    expected = failures()

    def work():
        assert failures() == expected

    assert DIRECT not in reports_of(work)


def test_a_temporary_file_that_was_closed_goes_direct_and_keeps_its_mode(mount):
    def work():
        descriptor, name = tempfile.mkstemp(dir=mount.path)
        os.close(descriptor)
        mount.status()  # The daemon hears of a close a moment later.
        torch.save(version(1), name)
        os.replace(name, mount.path / "model.pt")

    assert reports_of(work) == [DIRECT]
    assert (mount.path / "model.pt").stat().st_mode & 0o777 == 0o600


def test_hooks_can_be_pickled_and_replaced_and_are_put_in_once(model):
    def work():
        tierfs.patch()
        assert not hasattr(torch.save.__wrapped__, "__wrapped__")
        for function in torch.save, torch.load, safetensors.torch.save_file:
            assert pickle.loads(pickle.dumps(function)) is function
        torch.save = tierfs.save
        torch.save(version(1), model)

    assert reports_of(work) == []
    assert step_in(model) == 1


def test_a_function_that_the_program_has_replaced_still_runs(mount, monkeypatch):
    def replacement(state, path):
        path.write_text("replaced")

    monkeypatch.setattr(torch, "save", replacement)
    monkeypatch.setattr(safetensors.torch, "save_file", replacement)

    def work():
        torch.save(version(1), mount.path / "a")
        safetensors.torch.save_file(version(1), mount.path / "b")

    [note] = reports_of(work)
    assert note == "!safetensors.torch is not hooked: the program has replaced save_file"
    assert [path.read_text() for path in mount.path.iterdir()] == ["replaced"] * 2


def test_loads_from_the_ram_tier_and_from_disk_give_the_saved_values(mount):
    state = trained_state()
    torch.save(state, mount.path / "zip")
    torch.save(state, mount.path / "legacy", _use_new_zipfile_serialization=False)
    safetensors.torch.save_file(version(1), mount.path / "tensors")
    (mount.path / "junk").write_bytes(b"PK\3\4 and no more")
    expected = [
        failure_of(load, mount.path / name)[0]
        for load in (torch.load, safetensors.torch.load_file)
        for name in ("junk", "missing")
    ]

    def work():
        for name in "zip", "legacy":
            assert_same(torch.load(mount.path / name, weights_only=False), through_torch(state))
        mapped = torch.load(mount.path / "zip", mmap=True, weights_only=False)
        assert_same(mapped, through_torch(state))
        assert_same_values(safetensors.torch.load_file(mount.path / "tensors"), version(1))
        assert expected == [
            failure_of(load, mount.path / name)[0]
            for load in (torch.load, safetensors.torch.load_file)
            for name in ("junk", "missing")
        ]

    assert reports_of(work) == []
    mount.flush("--force")
    mount.unmount()
    mount.mount()
    assert reports_of(work) == []


def test_a_file_that_a_rule_writes_through_is_on_disk_when_the_save_returns(workspace, tmp_path):
    (tmp_path / "rules.toml").write_text('[[rule]]\nmatch = "*.pt"\ntier = "disk"\n')
    workspace.mount(f"config={tmp_path}/rules.toml")
    reports_of(lambda: torch.save(version(1), workspace.path / "model.pt"))
    assert step_in(workspace.disk / "model.pt") == 1


def scripted(tensor: torch.Tensor, path: str):
    torch.save(tensor, path)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_code_that_looks_into_the_functions_sees_what_it_did(model):
    def work():
        assert "weights_only" in torch.load.__code__.co_varnames
        assert "pickle_protocol" in inspect.getfullargspec(torch.save).args
        torch.jit.script(scripted)(torch.ones(3), str(model))
        assert torch.equal(torch.load(f=model, weights_only=False), torch.ones(3))

    reports_of(work)


class Pickled:
    """Does something while it is pickled."""

    def __init__(self, deed):
        self._deed = deed

    def __reduce__(self):
        self._deed()
        return int, ()


def save_pair(folder, step, while_pickling=lambda: None):
    (folder / "plain.bin").write_bytes(bytes([step]) * MIB)
    torch.save(version(step) | {"slow": Pickled(while_pickling)}, folder / "model.pt")


def pair_in(folder):
    return (folder / "plain.bin").read_bytes()[0], step_of(
        torch.load(folder / "model.pt", weights_only=False)
    )


def test_a_save_is_open_while_it_is_pickled(mount):
    def look():
        [job] = mount.status()["jobs"]
        assert job["waits"] == "a save is open"

    assert reports_of(save_pair, mount.path, 1, look) == [DIRECT]


def test_a_kill_in_a_hooked_save_holds_back_the_files_that_were_written_the_usual_way(mount):
    def killed():
        tierfs.patch()
        save_pair(mount.path, 2, lambda: os.kill(os.getpid(), signal.SIGKILL))

    reports_of(save_pair, mount.path, 1)
    mount.flush()
    assert in_child(killed) == -signal.SIGKILL
    mount.flush(check=False)
    assert pair_in(mount.disk) == (1, 1)
