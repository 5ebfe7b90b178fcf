"""A trainer or a daemon that dies in mid-save leaves one whole version."""

import contextlib
import itertools
import mmap
import signal
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tierfs
from tests.cuda.children import FORK, exit_code, forked, in_child
from tests.cuda.raw_client import RawClient
from tests.cuda.states import LARGE, step_in, torch_bytes, version
from tests.safety.devices import LoopDisk, why_no_loop_disk
from tests.safety.files import held_back, names
from tests.support.mounts import TIMEOUT, run, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def die_in_mid_copy(path, finished_steps=()):
    """The last tensor maps a file that ends half way, so the copy itself draws a SIGBUS."""

    def trainer():
        for step in finished_steps:
            tierfs.save(version(step), path)
        state = version(99)
        with tempfile.TemporaryFile() as file:
            file.truncate(LARGE // 2)
            state["moments"] = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.uint8)
            file.truncate(LARGE // 4)
            tierfs.save(state, path)

    assert in_child(trainer) == -signal.SIGBUS


@contextlib.contextmanager
def frozen(disk):
    """The slowest disk of all: a write waits until the end of the block."""
    run("fsfreeze", "--freeze", disk.root)
    try:
        yield
    finally:
        run("fsfreeze", "--unfreeze", disk.root)


def has_cut(status):
    return status["flushing"] and status["flush_total_bytes"] > 0


@pytest.mark.parametrize("finished", [1, 3], ids=["new_slot", "reused_slot"])
def test_a_trainer_that_dies_in_mid_copy_leaves_its_last_save(mount, model, finished):
    die_in_mid_copy(model, range(1, finished + 1))
    mount.flush()
    assert names(mount.path) == [model.name]
    assert step_in(model) == step_in(mount.disk / model.name) == finished
    model.unlink()
    mount.flush()
    wait_until(lambda: mount.status()["direct_slot_bytes"] == 0, "its slots are freed")


def test_a_trainer_restarted_during_a_slow_flush_saves_other_sizes(tmp_path, cleanup, make_mount):
    if reason := why_no_loop_disk("ext4"):
        pytest.skip(reason)
    disk = cleanup.enter_context(LoopDisk(tmp_path, "ext4"))
    (disk.root / "workspace").mkdir()
    mount = make_mount(disk.root / "workspace")
    mount.mount()
    model, on_disk = mount.path / "model.pt", mount.disk / "model.pt"

    def restarted():
        for step, size in enumerate([LARGE, LARGE // 2, LARGE, 2 * LARGE], 4):
            tierfs.save(version(step, size), model)

    tierfs.save(version(1), model)
    mount.flush()
    die_in_mid_copy(model, [2, 3])
    with ThreadPoolExecutor() as pool, frozen(disk):
        flush = pool.submit(mount.flush)
        wait_until(lambda: has_cut(mount.status()), "the flush has made its cut")
        die_in_mid_copy(model)
        assert in_child(restarted) == 0
        assert (step_in(model), step_in(on_disk)) == (7, 1)
    flush.result()
    assert step_in(on_disk) == 3
    mount.unmount()
    assert names(mount.path) == [model.name] and step_in(model) == 7


def test_a_killed_daemon_gives_errors_until_the_folder_is_mounted_again(
    mount, model, device, non_blocking
):
    tierfs.save(version(1, device=device), model)
    mount.kill()
    with pytest.raises(OSError, match=model.name):
        tierfs.save(version(2, device=device), model, non_blocking=non_blocking)
    for call in (tierfs.flush, tierfs.load_file):
        with pytest.raises(OSError, match=model.name):
            call(model)
    mount.mount()
    assert step_in(model) == 1
    tierfs.save(version(3, device=device), model)
    tierfs.flush(model)
    assert step_in(mount.disk / model.name) == 3


@pytest.mark.parametrize("is_renamed", [True, False])
def test_a_killed_daemon_fails_a_save_only_before_its_rename(mount, model, is_renamed):
    """A client ignores an error from `finish`, so by then its save is bound to return."""
    first, contents = model.with_name("first.pt"), torch_bytes(version(2))
    for path in (first, model):
        tierfs.save(version(1), path)
    mount.flush()
    with RawClient(mount) as client:
        tierfs.save(version(2), first)
        offer = model.with_name(client.offer(client.fill(contents), contents))
        if is_renamed:
            offer.rename(model)
        with RawClient(mount) as other:  # It has the list of open saves recorded again.
            assert other.ask("finish", slot=other.fill(contents), goes_on=True) == {}
        mount.kill()
    mount.mount()
    mount.flush(check=False)
    assert held_back(mount) == ([] if is_renamed else [first.name])
    assert {step_in(mount.disk / path.name) for path in (first, model)} == {2 if is_renamed else 1}


@pytest.mark.filterwarnings("ignore::tierfs.SlowPathWarning")
def test_a_daemon_killed_among_saves_loses_none_that_returned(mount, model):
    saved, saving = FORK.RawValue("i"), FORK.Event()

    def trainer():
        with pytest.raises(OSError):
            for step in itertools.count(saved.value + 1):
                tierfs.save(version(step), model)
                saved.value = step
                if step % 3 == 0:
                    saving.set()

    for _ in range(5):
        saving.clear()
        with forked(trainer) as child:
            assert saving.wait(TIMEOUT)
            mount.kill()
            assert exit_code(child) == 0
        mount.mount()
        tierfs.flush(model)
        assert names(mount.disk) == [model.name]
        assert step_in(mount.disk / model.name) in (saved.value, saved.value + 1)
