"""A direct save is a rename over its path, and then a save like any other."""

import errno
import io
import os
import stat
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import tierfs
from tests.cuda.states import LARGE, SMALL, save_and_wait, step_in, torch_bytes, version
from tests.safety.files import names, set_aside
from tests.support.mounts import wait_until

each_size = pytest.mark.parametrize("size", [SMALL, LARGE], ids=["small", "large"])


@pytest.fixture(params=["on_a_mount", "off_a_mount"])
def folder(request):
    """For what must be the same on both."""
    if request.param == "on_a_mount":
        return request.getfixturevalue("mount").path
    folder = request.getfixturevalue("plain_folder")
    with pytest.warns(tierfs.SlowPathWarning):
        tierfs.save(None, folder / "first")
    (folder / "first").unlink()
    return folder


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_a_save_shows_at_once_through_the_kernels_caches(mount, model, device):
    assert not model.exists() and names(mount.path) == []
    for step, size in enumerate([LARGE, LARGE, SMALL, 2 * LARGE, LARGE]):
        tierfs.save(version(step, size, device), model)
        assert names(mount.path) == [model.name]
        assert size < model.stat().st_size < size + 65536
        assert step_in(io.BytesIO(model.read_bytes())) == step


def test_a_concurrent_reader_sees_only_whole_versions_and_no_other_name(mount, model):
    done = threading.Event()

    def read():
        steps = [0]
        while steps[-1] != 40 and not done.is_set():
            assert names(mount.path) == [model.name]
            steps.append(step_in(io.BytesIO(model.read_bytes())))
        return steps

    tierfs.save(version(0), model)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(read)
        try:
            for step in range(1, 41):
                tierfs.save(version(step, LARGE + step % 3 * 5000), model)
            steps = reading.result(60)
        finally:
            done.set()
    assert steps == sorted(steps)


@each_size
def test_a_save_is_counted_and_stays_off_the_disk_until_a_flush(mount, model, size):
    direct_saves = tierfs.counters().direct_saves
    tierfs.save(version(1, size), model)
    length, status = model.stat().st_size, mount.status()
    assert tierfs.counters().direct_saves == direct_saves + 1
    assert (status["saves"], status["dirty_files"], status["flushed_bytes"]) == (1, 1, 0)
    assert status["written_bytes"] == status["dirty_bytes"] == length
    assert status["ram_bytes"] >= status["direct_slot_bytes"] >= length
    assert names(mount.disk) == []
    tierfs.flush(model)
    assert names(mount.disk) == [model.name] and step_in(mount.disk / model.name) == 1
    assert mount.status()["dirty_bytes"] == 0


@pytest.mark.parametrize("option", ["flush=1s", "idle=1s"])
def test_a_save_is_flushed_by_policy(workspace, option):
    workspace.mount(option)
    tierfs.save(version(1), workspace.path / "model.pt")
    wait_until((workspace.disk / "model.pt").exists, "the save is flushed")
    assert step_in(workspace.disk / "model.pt") == 1


def test_a_flush_keeps_the_version_that_a_save_replaced(mount, model):
    for step in (1, 2):
        tierfs.save(version(step), model)
        tierfs.flush(model)
    assert [step_in(io.BytesIO(kept)) for _, kept in set_aside(mount, "kept")] == [1]


@each_size
def test_a_save_survives_a_killed_daemon(mount, model, size, device):
    for step in (1, 2, 3):
        tierfs.save(version(step, size, device), model)
    mount.kill()
    mount.mount()
    tierfs.save(version(4, size, device), mount.path / "next.pt")
    assert step_in(model) == 3 and mount.status()["errors"] == []
    mount.unmount()
    assert names(mount.path) == ["model.pt", "next.pt"]
    assert (step_in(model), step_in(mount.path / "next.pt")) == (3, 4)


def test_a_saved_file_can_be_renamed_edited_and_appended_to(mount, model):
    tierfs.save(version(1), model)
    contents = model.read_bytes()
    model.rename(mount.path / "edited")
    with (mount.path / "edited").open("r+b") as file:
        file.write(b"head")
    tierfs.save(version(1), mount.path / "longer")
    with (mount.path / "longer").open("ab") as file:
        file.write(b"tail")
    for step in (2, 3, 4):
        tierfs.save(version(step), model)
    tierfs.flush(mount.path)
    assert (mount.disk / "edited").read_bytes() == b"head" + contents[4:]
    assert (mount.disk / "longer").read_bytes() == contents + b"tail"


def test_direct_and_ordinary_saves_replace_each_other(mount, model):
    for step in (1, 3):
        torch.save(version(step), model)
        assert step_in(model) == step
        tierfs.save(version(step + 1), model)
        assert step_in(model) == step + 1
    tierfs.flush(model)
    assert step_in(mount.disk / model.name) == 4


def test_a_new_file_follows_the_umask_and_an_old_one_keeps_its_mode(folder):
    path = folder / "model.pt"
    earlier = os.umask(0o027)
    try:
        tierfs.save(1, path)
        assert mode_of(path) == 0o640
        path.chmod(0o666)
        tierfs.save(2, path)
        assert mode_of(path) == 0o666
    finally:
        os.umask(earlier)


def test_symlinks_are_followed_even_to_a_file_that_is_not_there_yet(folder):
    (folder / "run").mkdir()
    (folder / "run/last.pt").symlink_to("model.pt")
    (folder / "link").symlink_to("run/last.pt")
    for step in (1, 2):
        tierfs.save(version(step), folder / "link")
        assert step_in(folder / "run/model.pt") == step
    assert (folder / "link").is_symlink() and (folder / "run/last.pt").is_symlink()


def test_a_symlink_from_outside_leads_straight_into_the_mount(model, plain_folder):
    (plain_folder / "link").symlink_to(model)
    direct_saves = tierfs.counters().direct_saves
    tierfs.save(version(1), plain_folder / "link")
    assert step_in(model) == 1 and tierfs.counters().direct_saves == direct_saves + 1


def test_a_hard_link_keeps_the_earlier_version(mount, model):
    tierfs.save(version(1), model)
    os.link(model, mount.path / "best.pt")
    for step in (2, 3, 4):
        tierfs.save(version(step), model)
    mount.flush()
    for folder in (mount.path, mount.disk):
        assert (step_in(folder / "best.pt"), step_in(folder / model.name)) == (1, 4)


def test_a_path_that_cannot_be_a_file_is_refused_and_nothing_changes(folder, non_blocking):
    (folder / "run").mkdir()
    os.mkfifo(folder / "fifo")
    (folder / "loop").symlink_to("loop")
    for name, code in {
        "absent/model.pt": errno.ENOENT,
        "run": errno.EISDIR,
        "run/": errno.EISDIR,
        "fifo": errno.EINVAL,
        "fifo/model.pt": errno.ENOTDIR,
        "loop": errno.ELOOP,
        "x" * 256: errno.ENAMETOOLONG,
    }.items():
        with pytest.raises(OSError, match=name) as raised:
            tierfs.save(version(1), f"{folder}/{name}", non_blocking=non_blocking)
        assert raised.value.errno == code, name
    with pytest.raises(ValueError, match="null"):
        tierfs.save(1, f"{folder}/a\0b")
    assert names(folder) == ["fifo", "loop", "run"] and names(folder / "run") == []
    assert (folder / "fifo").is_fifo()


def test_a_path_may_be_relative_bytes_long_or_not_utf8(folder, monkeypatch):
    monkeypatch.chdir(folder)
    paths = ["relative", b"\xff\xfe.pt", os.fsdecode(b"\xe9.pt"), folder / "a b\n模型", "x" * 255]
    for step, path in enumerate(paths):
        tierfs.save_file(version(step), path)
        assert tierfs.load_file(path)["step"] == step
    monkeypatch.chdir("/")
    assert names(folder) == sorted(os.path.basename(os.fsdecode(path)) for path in paths)


def test_an_open_file_gets_what_torch_save_writes_and_one_warning(model, non_blocking):
    buffer = io.BytesIO()
    with pytest.warns(tierfs.SlowPathWarning, match="path") as caught, model.open("wb") as file:
        for target in (file, buffer):
            save_and_wait(version(1), target, non_blocking)
    assert len(caught) == 1
    assert step_in(model) == step_in(io.BytesIO(buffer.getvalue())) == 1


def test_a_read_only_mount_refuses_a_save(workspace):
    model = workspace.path / "model.pt"
    model.write_bytes(torch_bytes(version(1)))
    workspace.mount("ro")
    for path in (model, workspace.path / "new.pt"):
        with pytest.raises(OSError) as raised:
            tierfs.save(version(2), path)
        assert raised.value.errno == errno.EROFS
    assert names(workspace.path) == [model.name] and step_in(model) == 1
