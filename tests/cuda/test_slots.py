"""Slots are used again but never under a reader, level off, and are given back."""

import contextlib
import io
import mmap
import random
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import tierfs
from tests.cuda.children import FORK, exit_code, forked, in_child
from tests.cuda.raw_client import RawClient
from tests.cuda.states import LARGE, MIB, SMALL, step_in, step_of, version
from tests.support.mounts import BIN, TIMEOUT, run, wait_until
from tierfs._library import expect

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


def resident(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * mmap.PAGESIZE


def holds_no_slot():
    counters = tierfs.counters()
    return counters.mapped_bytes == counters.pinned_bytes == 0


@pytest.mark.parametrize("flushed", [False, True], ids=["dirty", "flushed"])
def test_readers_keep_their_versions_while_later_saves_reuse_slots(model, device, flushed):
    def save(step):
        tierfs.save(version(step, device=device), model)
        if flushed:
            tierfs.flush(model)

    # Each reader has a version to itself, and has not yet brought most of it into the page cache.
    save(1)
    with model.open("rb", buffering=0) as opened:
        head = opened.read(4096)
        save(2)
        with model.open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        save(3)
        lazy = torch.load(model, mmap=True, map_location="cpu")
        for step in range(4, 8):
            save(step)
        assert step_in(io.BytesIO(head + opened.read())) == 1
    with mapped:
        assert step_in(io.BytesIO(mapped[:])) == 2
    assert (step_of(lazy), step_in(model)) == (3, 7)


def test_load_file_never_mixes_versions_while_another_thread_saves(model):
    def save():
        for step in range(1, 100):
            tierfs.save_file(version(step), model)

    tierfs.save_file(version(0), model)
    with ThreadPoolExecutor() as pool:
        saving, steps = pool.submit(save), []
        while not saving.done():
            steps.append(step_of(tierfs.load_file(model)))
        saving.result()
    assert steps == sorted(steps) and step_of(tierfs.load_file(model)) == 99


@pytest.mark.parametrize("history", [0, 3])
def test_memory_levels_off_over_1000_saves_of_varying_size(mount, model, device, history):
    run(BIN / "tierfs", "set", mount.path, f"history={history}")
    largest = 8 * MIB
    # Past::Trim keeps three more while the guard lags, and two threads may each be making another.
    copies = history and history + 3 + 2
    sizes = random.Random(1)
    source = torch.ones(largest, dtype=torch.uint8, device=device)
    registrations = tierfs.counters().registrations
    samples = []
    for step in range(1, 1001):
        state = {"weights": source[: sizes.randrange(largest)]}
        future = tierfs.save_file(state, model, non_blocking=step % 2 == 0)
        if step % 100 == 0:
            future.result(TIMEOUT)
            status, counters = mount.status(), tierfs.counters()
            assert counters.pinned_bytes == (counters.mapped_bytes if device == "cuda" else 0)
            slots = counters.mapped_bytes
            assert slots <= status["direct_slot_bytes"] <= min(status["ram_bytes"], 5 * largest)
            assert status["ram_bytes"] <= (5 + copies) * largest
            samples.append((resident("self") - slots, resident(mount.pid)))
        if step % 300 == 0:
            mount.flush()
    for early, late in zip(samples[3], samples[-1], strict=True):
        assert late <= early + 3 * largest, samples
    assert tierfs.counters().registrations - registrations <= 30
    assert len(tierfs.load_file(model)["weights"]) == len(state["weights"])


def test_slots_stay_mapped_and_registered_while_the_size_drifts(model, device):
    for step in range(3):
        tierfs.save(version(step, 16 * MIB, device), model)
    before = tierfs.counters()
    assert before.pinned_bytes == (before.mapped_bytes if device == "cuda" else 0)
    for step, size in enumerate([16 * MIB + 100_000, 9 * MIB, 16 * MIB, 5 * MIB, 16 * MIB]):
        tierfs.save(version(step, size, device), model)
        assert step_in(model) == step
        assert tierfs.counters().registrations == before.registrations
        assert tierfs.counters().mapped_bytes == before.mapped_bytes


def test_many_small_files_share_one_slot(mount):
    for step in range(50):
        tierfs.save(version(step, SMALL), mount.path / f"{step}.pt")
    assert tierfs.counters().mapped_bytes <= 2 * MIB
    assert [step_in(mount.path / f"{step}.pt") for step in range(50)] == list(range(50))


def test_several_processes_save_at_once(mount, model):
    ranks = range(4)
    barrier = FORK.Barrier(len(ranks))

    def trainer(rank):
        barrier.wait(TIMEOUT)
        for step in range(rank * 20, rank * 20 + 10):
            for path in (mount.path / f"rank{rank}.pt", model):
                tierfs.save(version(step, LARGE + rank * MIB), path)
        assert tierfs.counters().direct_saves == 20

    with contextlib.ExitStack() as stack:
        children = [stack.enter_context(forked(trainer, rank)) for rank in ranks]
        assert [exit_code(child) for child in children] == [0] * len(ranks)
    mount.unmount()
    assert [step_in(mount.path / f"rank{rank}.pt") for rank in ranks] == [9, 29, 49, 69]
    assert step_in(model) in (9, 29, 49, 69)


def test_a_forked_child_saves_by_itself_and_leaves_its_parents_slots_alone(mount, model, device):
    def child():
        assert holds_no_slot()
        tierfs.save(version(7), mount.path / "child.pt")
        tierfs.release()

    tierfs.save(version(1, device=device), model)
    future = tierfs.save(version(2, device=device), model, non_blocking=True)
    before = tierfs.counters()
    assert in_child(child) == 0
    future.result(TIMEOUT)
    tierfs.save(version(3, device=device), model)
    assert tierfs.counters().mapped_bytes == before.mapped_bytes
    tierfs.flush(mount.path)
    assert (step_in(mount.disk / model.name), step_in(mount.disk / "child.pt")) == (3, 7)


def test_one_process_saves_to_two_mounts(mount, make_mount, tmp_path):
    (tmp_path / "second").mkdir()
    second = make_mount(tmp_path / "second")
    second.mount()
    for step in range(6):
        tierfs.save(version(step), (mount, second)[step % 2].path / "model.pt")
    assert [step_in(each.path / "model.pt") for each in (mount, second)] == [4, 5]


def test_release_gives_the_slots_back_and_keeps_the_saves(mount, model, device):
    for step in (1, 2, 3):
        future = tierfs.save(version(step, device=device), model, non_blocking=True)
    tierfs.release()
    assert holds_no_slot() and future.result(TIMEOUT) is None
    assert step_in(model) == 3
    tierfs.save(version(4, device=device), model)
    assert step_in(model) == 4


def test_an_unmount_takes_the_slots_back(mount, model, device):
    tierfs.save(version(1, device=device), model)
    assert not holds_no_slot()
    mount.unmount()
    wait_until(holds_no_slot, "the slots are unmapped")
    assert [path for path in mount.ramdir.rglob("*") if path.is_file()] == []
    assert step_in(model) == 1


def test_an_idle_trainer_gives_its_slots_back(workspace, device):
    workspace.mount("idle=1s")
    model = workspace.path / "model.pt"
    for step in (1, 2):
        tierfs.save(version(step, device=device), model)
    wait_until(holds_no_slot, "the slots are unmapped")
    wait_until(lambda: workspace.status()["direct_slot_bytes"] == 0, "the slots are freed")
    assert step_in(model) == 2
    tierfs.save(version(3, device=device), model)
    assert step_in(model) == 3


def test_a_file_can_be_opened_however_fast_it_is_replaced(model):
    # Each first open checks the version's CRC, which takes longer than a commit.
    state, stop = torch.zeros(64 * MIB, dtype=torch.uint8), threading.Event()

    def trainer():
        while not stop.is_set():
            tierfs.save(state, model)

    tierfs.save(state, model)
    with ThreadPoolExecutor(2) as pool:
        trainers = [pool.submit(trainer) for _ in range(2)]
        try:
            for _ in range(30):
                with zipfile.ZipFile(model) as archive:
                    assert archive.getinfo("archive/data/0").file_size == state.nbytes
        finally:
            stop.set()
    assert [each.result() for each in trainers] == [None, None]


def test_slots_for_the_next_checkpoint_are_made_ahead_and_level_off(mount):
    def save(step):
        tierfs.save(version(step, 32 * MIB), mount.path / "model.pt")
        tierfs.save(version(step, 64 * MIB), mount.path / "optimizer.pt")

    def mapped():
        return tierfs.counters().mapped_bytes

    save(1)
    wait_until(lambda: mapped() >= 2 * 96 * MIB, "a second set of slots is ready")
    ready = mapped()
    for step in 2, 3:
        save(step)
        assert mapped() == ready
        mount.flush()
    assert (mapped(), step_in(mount.disk / "optimizer.pt")) == (ready, 3)


@pytest.mark.parametrize(("mebibytes", "is_made"), [(16, False), (40, True), (48, False)])
def test_a_slot_is_made_ahead_for_a_large_save_unless_ram_is_scarce(workspace, mebibytes, is_made):
    workspace.mount("ram=128M")
    contents = bytes(mebibytes * MIB)
    with RawClient(workspace) as client:
        client.commit(client.fill(contents), contents, workspace.path / "model")
        assert ("slot" in client.ask("prepare")) == is_made
        assert client.ask("prepare") == {}


def test_slots_for_an_expected_save_are_ready_before_the_first(model):
    expect(model, [64 * MIB, 1, 2**64 - 1])
    wait_until(lambda: tierfs.counters().mapped_bytes >= 64 * MIB, "the slot is ready")
    tierfs.save(version(1, 64 * MIB), model)
    assert step_in(model) == 1
    with pytest.raises(OSError, match="at most 64"):
        expect(model, [MIB] * 65)


def test_once_ram_has_run_short_a_flush_makes_room_before_the_next_save(workspace):
    workspace.mount("ram=128M")
    contents = bytes(48 * MIB)
    with RawClient(workspace) as client:

        def save_two(*names):
            for name in names:
                client.commit(client.fill(contents), contents, workspace.path / name)
            assert client.ask("prepare") == {}

        save_two("step-1", "step-2")
        assert workspace.status()["next_flush_seconds"] is None
        assert "no room" in client.ask("reserve", size=len(contents))["refused"]
        wait_until((workspace.disk / "step-2").exists, "the shortage has caused a flush")
        workspace.flush()
        save_two("step-3", "step-4")
        wait_until((workspace.disk / "step-4").exists, "the coming shortage has caused one")
