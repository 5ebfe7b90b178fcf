"""`with tierfs.saving():` marks a block as one save."""

import contextlib
import os
import subprocess
import sys
import threading

import pytest

import tierfs
from tests.cuda.states import step_in, version
from tests.safety.files import held_back, names
from tests.support.mounts import TIMEOUT, run


class Failed(Exception):
    pass


@pytest.fixture(params=["process", "folder"])
def where(request, mount):
    return None if request.param == "process" else mount.path


def flushed(mount):
    mount.flush()
    return names(mount.disk), sorted(held_back(mount))


def test_a_block_that_ends_is_flushed(mount, model, where):
    with tierfs.saving(where):
        tierfs.save(version(1), model)
        (mount.path / "state").write_text("1")
    assert flushed(mount) == (["model.pt", "state"], [])


def test_an_exception_holds_back_all_that_the_block_changed(mount, model, where, non_blocking):
    tierfs.save(version(1), model)
    (mount.path / "old").write_text("1")
    mount.flush()
    with pytest.raises(Failed), tierfs.saving(where):
        (mount.path / "state").write_text("2")
        (mount.path / "old").unlink()
        tierfs.save(version(2), model, non_blocking=non_blocking)
        raise Failed
    on_disk, held = flushed(mount)
    assert on_disk == ["model.pt", "old"]
    assert {"model.pt", "state"} <= set(held)
    assert step_in(mount.disk / model.name) == 1


def test_it_covers_threads_and_children(mount):
    with pytest.raises(Failed), tierfs.saving():
        (thread := threading.Thread(target=(mount.path / "a").write_text, args=("1",))).start()
        thread.join()
        run("sh", "-c", "echo 1 > b", cwd=mount.path)
        raise Failed
    assert flushed(mount) == ([], ["a", "b"])


def test_blocks_nest(mount, where):
    with pytest.raises(Failed), tierfs.saving(where):
        with tierfs.saving(where):
            (mount.path / "a").write_text("1")
        (mount.path / "b").write_text("1")
        raise Failed
    assert flushed(mount) == ([], ["a", "b"])


def test_a_non_blocking_save_that_fails_unseen_fails_the_block_and_no_later_one(
    mount, model, where
):
    # The daemon's own folder looks absent, so only the rename finds that the name is taken.
    with pytest.raises(PermissionError, match=r"\.tierfs failed"), tierfs.saving(where):
        tierfs.save(version(1), model)
        tierfs.save(version(1), mount.path / ".tierfs", non_blocking=True)
    assert flushed(mount) == ([], ["model.pt"])
    with tierfs.saving(where):
        tierfs.save(version(2), model, non_blocking=True)
    assert flushed(mount) == (["model.pt"], [])
    with pytest.raises(PermissionError):
        tierfs.flush(mount.path)


def test_off_a_mount_it_does_nothing(plain_folder, caplog):
    with pytest.raises(Failed), tierfs.saving(plain_folder / "new"):
        (plain_folder / "a").write_text("1")
        raise Failed
    assert (names(plain_folder), caplog.text) == (["a"], "")


def test_a_mount_that_cannot_be_marked_is_logged_once_and_the_block_runs(mount, caplog):
    mount.kill()
    ran = 0
    for _ in range(2):
        with tierfs.saving(mount.path):
            ran += 1
    assert (ran, caplog.text.count(f"not marked on {mount.path}")) == (2, 1)


@pytest.mark.parametrize(("path", "error"), [("a\0b", ValueError), (7, TypeError)])
def test_a_bad_path_is_refused(path, error):
    with pytest.raises(error), tierfs.saving(path):
        pass


def test_no_descriptor_outlasts_a_block(mount):
    before = os.listdir("/proc/self/fd")
    for _ in range(100):
        with tierfs.saving(mount.path):
            pass
        with contextlib.suppress(Failed), tierfs.saving(mount.path):
            raise Failed
    assert len(os.listdir("/proc/self/fd")) == len(before)


@pytest.fixture
def start(mount, package_environment):
    def start(body):
        program = f"import os, pathlib, sys, tierfs\n{body}"
        options = {"cwd": mount.path, "env": package_environment, "stdin": subprocess.PIPE}
        return subprocess.Popen([sys.executable, "-c", program], **options)

    return start


def test_it_does_not_import_torch(mount, start):
    body = """
with tierfs.saving():
    pathlib.Path("a").write_text("1")
assert "torch" not in sys.modules and "save" in dir(tierfs) and not hasattr(tierfs, "absent")
"""
    with start(body) as process:
        assert process.wait(TIMEOUT) == 0
    assert flushed(mount) == (["a"], [])


def test_a_forked_child_does_not_keep_a_dead_parents_mark_open(mount, start):
    body = """
with tierfs.saving():
    pathlib.Path("a").write_text("1")
    started, tell = os.pipe()
    if os.fork() == 0:
        os.write(tell, b".")
        os.read(0, 1)
    else:
        os.read(started, 1)
    os._exit(0)
"""
    with start(body) as process:
        assert process.wait(TIMEOUT) == 0
        assert flushed(mount) == ([], ["a"])


@pytest.mark.parametrize(
    ("child", "parent", "outcome"),
    [("pass", "sys.exit()", ([], ["a"])), ("sys.exit()", "pass", (["a"], []))],
    ids=["finish", "abandon"],
)
def test_a_forked_child_does_not_end_its_parents_mark(mount, start, child, parent, outcome):
    body = f"""
with tierfs.saving():
    pathlib.Path("a").write_text("1")
    if os.fork() == 0:
        {child}
    else:
        assert os.wait()[1] == 0
        {parent}
"""
    with start(body) as process:
        assert process.wait(TIMEOUT) == 0
    assert flushed(mount) == outcome
