"""The how-tos on series, going back and uploads, followed with real trainers."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from tests.safety.rounds import wipe
from tests.support.mounts import TIMEOUT, run, wait_until
from tests.trainers import jobs
from tests.trainers.disks import TrainingDisk
from tests.trainers.progress import STEPS_PER_SAVE, Progress
from tests.trainers.test_power_cuts import uncut_losses

SERIES = "latest=checkpoint-*"


def train(folder, options, log, saves, *flags, name="hugging_face", **variables):
    """Returns what was said on stderr, and the losses."""
    words = [*jobs.tierfs_run(folder, options), *jobs.command(name), folder, saves * STEPS_PER_SAVE]
    done = run(*words, log, *flags, env={**os.environ, **variables}, timeout=3 * TIMEOUT)
    return done.stderr, Progress(log).reports("trained")


def checkpoints(folder):
    return sorted(int(path.name.rpartition("-")[2]) for path in folder.glob("checkpoint-*"))


def test_latest_saves_nine_tenths_of_a_trainer_that_keeps_all(tmp_path, ramdir, record_property):
    reached, said = {}, {}
    for way in ("no rule", SERIES):
        with TrainingDisk(tmp_path / str(len(said)), "ext4") as disk:
            before = disk.written_bytes()
            options = f"ramdir={ramdir}" + (f",{way}" if way == SERIES else "")
            said[way], _ = train(disk.workspace, options, tmp_path / "log", 30, KEEP_ALL="1")
            reached[way] = disk.written_bytes() - before
            assert checkpoints(disk.workspace)[-1] == 30 * STEPS_PER_SAVE
        record_property("bytes", (f"keeping all, {way}", None, reached[way], None))
    assert f"-o '{SERIES}' would have saved" in said["no rule"]
    assert reached[SERIES] < reached["no rule"] / 10


def test_it_resumes_from_the_flushed_member_after_a_power_cut(tmp_path, ramdir):
    with TrainingDisk(tmp_path, "ext4") as disk:
        policy = f"flush=3s,{SERIES}"
        with jobs.open_run(disk.workspace, ramdir, policy) as (mount, _):
            words = [*jobs.command("hugging_face"), mount.path, "3000", tmp_path / "cut"]
            with subprocess.Popen(words, env={**os.environ, "KEEP_ALL": "1"}) as trainer:
                try:
                    wait_until(lambda: len(checkpoints(mount.disk)) > 2, "it has flushed", TIMEOUT)
                    with disk.power_switch(False) as cut_power:
                        cut_power()
                    mount.kill()
                finally:
                    trainer.kill()
        wipe(ramdir)
        disk.restart()
        saved = len(Progress(tmp_path / "cut").reports("saved"))
        assert len(checkpoints(disk.workspace)) < saved / 2
        options = f"ramdir={ramdir},{policy}"
        _, losses = train(disk.workspace, options, tmp_path / "log", saved + 2, KEEP_ALL="1")
    assert min(losses) > 2 * STEPS_PER_SAVE
    uncut = uncut_losses("hugging_face", max(losses), tmp_path)
    assert losses == {step: uncut[step] for step in losses}


def test_a_run_that_diverged_goes_on_from_its_last_good_save(tmp_path, ramdir):
    work, options = tmp_path / "work", f"ramdir={ramdir}"
    good = 4 * STEPS_PER_SAVE
    pace = "--seconds-per-step=0.2"
    said, _ = train(work, options, tmp_path / "bad", 12, pace, DIVERGE_AT=str(good + 1))
    assert "has gained NaNs" in said
    assert good not in checkpoints(work)
    run("tierfs", "restore", "--last-good", work)
    run("tierfs", "unpin", work)
    said, losses = train(work, options, tmp_path / "log", 6)
    assert "NaN" not in said
    uncut = uncut_losses("hugging_face", max(losses), tmp_path)
    assert losses == {step: uncut[step] for step in range(good + 1, 6 * STEPS_PER_SAVE + 1)}


def test_a_run_goes_on_from_two_saves_ago(mount, tmp_path):
    _, first = train(mount.path, "", tmp_path / "first", 6, name="pytorch")
    run("tierfs", "restore", "--back", 2, mount.path)
    _, again = train(mount.path, "", tmp_path / "again", 6, name="pytorch")
    assert again == {step: first[step] for step in first if step > 4 * STEPS_PER_SAVE}


LIGHTNING = """
import lightning, sys, torch
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
    def training_step(self, batch):
        self.log("score", float(abs(self.current_epoch - 2)))
        return self.layer(torch.ones(2)).sum()
    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())
saver = lightning.pytorch.callbacks.ModelCheckpoint(sys.argv[1], monitor="score", save_top_k=-1)
trainer = lightning.Trainer(max_epochs=8, callbacks=[saver], logger=False)
trainer.fit(Module(), torch.utils.data.DataLoader(range(2)))
"""


def test_lightnings_best_checkpoint_is_not_discarded(tmp_path, ramdir):
    work = tmp_path / "work"
    words = jobs.tierfs_run(work, f"ramdir={ramdir},latest=epoch=*.ckpt")
    run(*words, sys.executable, "-c", LIGHTNING, work)
    assert {path.name for path in work.glob("*.ckpt")} == {
        "epoch=2-step=6.ckpt",
        "epoch=7-step=16.ckpt",
    }


@pytest.fixture
def remote():
    """The variables by which rclone knows `remote:`, an S3 server on the loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "type": "s3",
        "provider": "Other",
        "endpoint": f"http://127.0.0.1:{port}",
        "access_key_id": "test",
        "secret_access_key": "test",
    }
    variables = {f"RCLONE_CONFIG_REMOTE_{key.upper()}": value for key, value in settings.items()}
    # rclone 1.60 cannot use a bundle of certificates, and this server needs none.
    variables.update(RCLONE_CONFIG=os.devnull, AWS_CA_BUNDLE="", AWS_EC2_METADATA_DISABLED="true")
    words = [sys.executable, "-m", "moto.server", "--host=127.0.0.1", f"--port={port}"]

    def is_listening():
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return True

    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(is_listening, "the server listens")
            yield variables
        finally:
            server.kill()


def test_rclone_uploads_each_flush_and_another_machine_resumes(tmp_path, ramdir, remote):
    config = tmp_path / "tierfs.toml"
    config.write_text('on_flush = ["rclone", "sync", "{}", "remote:run"]\n')
    config.chmod(0o644)
    work, environment = tmp_path / "work", {**os.environ, **remote}
    options = f"ramdir={ramdir},flush=2s,config={config}"
    train(work, options, tmp_path / "first", 8, "--seconds-per-step=0.2", **remote)
    run(
        "rclone", "check", "--download", "--exclude=.tierfs/**", work, "remote:run", env=environment
    )
    listed = json.loads(run("rclone", "lsjson", "remote:run", env=environment).stdout)
    assert not [entry for entry in listed if entry["Name"].startswith(".tierfs")]

    shutil.rmtree(work)
    run("rclone", "sync", "remote:run", work, env=environment)
    _, losses = train(work, f"ramdir={ramdir}", tmp_path / "log", 9)
    uncut = uncut_losses("hugging_face", max(losses), tmp_path)
    assert losses == {step: uncut[step] for step in range(8 * STEPS_PER_SAVE + 1, max(losses) + 1)}
