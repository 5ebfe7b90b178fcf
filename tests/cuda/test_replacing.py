"""A program puts tierfs's functions in the place of those that they replace."""

import inspect
import io
import pickle
import sys

import pytest
import safetensors.torch
import torch

import tierfs
from tests.cuda.states import step_in, step_of, version
from tests.support.mounts import run

pytestmark = pytest.mark.filterwarnings("ignore::tierfs.SlowPathWarning")


@pytest.fixture(params=["model", "plain_folder"])
def path(request):
    place = request.getfixturevalue(request.param)
    return place / "model.pt" if place.is_dir() else place


@pytest.mark.parametrize("zipped", [True, False])
def test_torch_save_may_be_ours_for_every_kind_of_target(monkeypatch, path, zipped):
    for module in (torch, torch.serialization):
        monkeypatch.setattr(module, "save", tierfs.save)
    torch.save(version(1), path, _use_new_zipfile_serialization=zipped)
    assert step_in(path) == 1
    buffer = io.BytesIO()
    with path.open("wb") as file:
        for target in (file, buffer, "/dev/null"):
            torch.save(version(2), target, _use_new_zipfile_serialization=zipped)
    assert step_in(path) == step_in(io.BytesIO(buffer.getvalue())) == 2
    # A storage pickles itself with torch.save.
    assert step_of(pickle.loads(pickle.dumps(version(3)))) == 3


def test_torch_save_may_be_replaced_before_the_package_is_imported(package_environment):
    script = """
import io, torch
torch.save = lambda *args, **options: __import__("tierfs").save(*args, **options)
buffer = io.BytesIO()
torch.save(torch.tensor(7), buffer)
print(torch.load(io.BytesIO(buffer.getvalue())).item())
"""
    assert run(sys.executable, "-c", script, env=package_environment).stdout == "7\n"


def test_every_argument_of_torch_save_is_taken(path):
    ours, theirs = (inspect.signature(save).parameters for save in (tierfs.save, torch.save))
    assert list(ours)[: len(theirs)] == list(theirs)
    tierfs.save(version(1), path, pickle, 2, True, True)
    assert step_in(path) == 1


def test_safetensors_functions_may_be_ours(monkeypatch, path):
    monkeypatch.setattr(safetensors.torch, "save_file", tierfs.save_file)
    monkeypatch.setattr(safetensors.torch, "load_file", tierfs.load_file)
    saved, loaded = torch.nn.Linear(3, 2), torch.nn.Linear(3, 2)
    safetensors.torch.save_model(saved, str(path))
    safetensors.torch.load_model(loaded, path)
    assert torch.equal(saved.weight, loaded.weight)
