"""Lightning's plugin, and the hooks and marks of the frameworks that no power cut covers."""

import importlib
import os
import sys
import threading

import pytest

from tests.support.mounts import BIN, TIMEOUT, run

ACCELERATE = """
import subprocess, sys, torch
from accelerate import Accelerator
accelerator, (work, tierfs) = Accelerator(cpu=True), sys.argv[1:]
model = torch.nn.Linear(1024, 1024)
model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters()))
accelerator.save_state(f"{work}/whole")
before = model.weight.detach().clone()
torch.nn.init.zeros_(model.weight)
accelerator.load_state(f"{work}/whole")
assert torch.equal(model.weight, before)

class Failing:
    def load_state_dict(self, state): ...
    def state_dict(self):
        subprocess.run([tierfs, "flush-now", work])
        raise KeyError

accelerator.register_for_checkpointing(Failing())
try:
    accelerator.save_state(f"{work}/half")
except KeyError:
    pass
"""


def test_accelerate_saves_direct_and_a_failed_save_never_reaches_the_disk(mount):
    command = sys.executable, "-c", ACCELERATE, mount.path, BIN / "tierfs"
    done = run("tierfs", "run", mount.path, "--", *command, check=False)
    assert "6 of 6 saves from Python went direct" in done.stderr
    assert sorted(os.listdir(mount.disk)) == [".tierfs", "whole"]


@pytest.fixture
def tierfs(monkeypatch):
    monkeypatch.setenv("TIERFS_LIBRARY", str(BIN.parent / "lib/libtierfs.so"))
    package = importlib.import_module("tierfs")
    yield package
    package.release()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("non_blocking", [False, True])
@pytest.mark.parametrize("package", ["lightning", "pytorch_lightning"])
def test_the_checkpoint_io_saves_direct_and_resumes(tierfs, mount, package, non_blocking):
    import torch

    lightning = importlib.import_module(package)
    checkpoint_io = importlib.import_module(f"tierfs.{package}").CheckpointIO

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(1024, 1024)

        def training_step(self, batch):
            return self.layer(batch).sum()

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters())

    def fit(epochs, start=None):
        module, plugins = Module(), [checkpoint_io(non_blocking=non_blocking)]
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=epochs,
            logger=False,
            plugins=plugins,
            default_root_dir=mount.path,
        )
        trainer.fit(module, torch.utils.data.DataLoader(torch.ones(1, 1024)), ckpt_path=start)
        return module.layer.weight

    weight = fit(4)
    [last] = (mount.path / "checkpoints").iterdir()
    assert (last.name, mount.status()["direct_saves"]) == ("epoch=3-step=4.ckpt", 4)
    assert torch.equal(fit(4, last), weight)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fails", [False, True])
def test_a_checkpoint_is_removed_only_once_its_successor_is_there(
    tierfs, mount, monkeypatch, fails
):
    from tierfs._library import Save
    from tierfs.lightning import CheckpointIO

    plugin, released, wait = CheckpointIO(non_blocking=True), threading.Event(), Save.wait

    def late(save):
        assert released.wait(TIMEOUT)
        wait(save)
        if fails:
            raise OSError("it has failed")

    (old := mount.path / "old.ckpt").touch()
    monkeypatch.setattr(Save, "wait", late)
    plugin.save_checkpoint({"step": 2}, mount.path / "new.ckpt")
    plugin.remove_checkpoint(old)
    assert old.exists()
    released.set()
    if fails:
        with pytest.raises(OSError, match="it has failed"):
            plugin.teardown()
    else:
        plugin.teardown()
    assert old.exists() == fails
