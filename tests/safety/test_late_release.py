"""The kernel reports the last close of a file after its program has gone on."""

import sys
import time

import pytest

from tests.cuda.raw_client import RawClient
from tests.safety import trainer
from tests.safety.beneath import save, set_of
from tests.safety.files import held_back
from tests.safety.preload import environment_with
from tests.safety.test_savepoints import DOOMED_TRAINER
from tests.support.mounts import run


@pytest.fixture(scope="module")
def slow_releases(tmp_path_factory):
    return environment_with("delay_release.cc", tmp_path_factory.mktemp("preload"))


@pytest.fixture
def mount(workspace, slow_releases):
    (workspace.path / "model").write_text("old")
    workspace.mount(env=slow_releases)
    return workspace


@pytest.mark.parametrize("text", ["new", ""])
def test_a_file_fails_with_its_mark(mount, text):
    with RawClient(mount) as client:
        client.ask("mark", path=[])
        (mount.path / "model").write_text(text)
        client.ask("fail")
    mount.flush(check=False)
    assert (mount.disk / "model").read_text() == "old"
    assert held_back(mount) == ["model"]


def test_a_file_does_not_fail_with_the_mark_after_it(mount):
    (mount.path / "model").write_text("new")
    with RawClient(mount) as client:
        client.ask("mark", path=[])
        save(mount.path / "other", 1)
        client.ask("fail")
    mount.flush(check=False)
    assert (mount.disk / "model").read_text() == "new"
    assert held_back(mount) == ["other"]


def test_a_killed_run_loses_only_its_last_save(mount):
    job = mount.path / "job"
    job.mkdir()
    mount.flush()  # Or a slow start of Python would pass for the job's pause between saves.
    run("tierfs", "run", mount.path, "--", sys.executable, "-c", DOOMED_TRAINER, job, check=False)
    assert trainer.read_tree(job) == set_of(1, "checkpoint-1")


def test_flush_now_takes_a_file_that_was_idle_before_its_close(mount):
    with open(mount.path / "model", "wb", buffering=0) as file:
        file.write(b"\1\2")
        time.sleep(1.3)  # A flush waits for no file that has been silent for a second.
    mount.flush()
    assert (mount.disk / "model").read_bytes() == b"\1\2"
