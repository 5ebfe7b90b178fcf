"""After kill -9, mounting again brings back all that was finished, and overwrites nothing newer."""

import os
import shutil

import pytest

from tests.safety.devices import MIB
from tests.safety.files import names, npy
from tests.support.writers import noise


@pytest.fixture
def mount(workspace):
    """A mount over a model, and a folder with another."""
    (workspace.path / "model").write_bytes(b"old model")
    (workspace.path / "best").mkdir()
    (workspace.path / "best/model").write_bytes(b"best model")
    workspace.mount()
    return workspace


def recovered(mount):
    """Kills and recovers. Yields the directory mounted, and again once it is unmounted."""
    mount.kill()
    mount.mount()
    assert mount.status()["errors"] == []
    yield mount.path
    mount.unmount()
    yield mount.path


def test_saves_come_back(mount):
    (mount.path / "model").write_bytes(noise(3 * MIB, 1))
    (mount.path / "new/deep").mkdir(parents=True)
    (mount.path / "new/deep/model").write_bytes(b"new")
    (mount.path / "empty").touch()
    assert (mount.disk / "model").read_bytes() == b"old model"
    for folder in recovered(mount):
        assert (folder / "model").read_bytes() == noise(3 * MIB, 1)
        assert (folder / "new/deep/model").read_bytes() == b"new"
        assert (folder / "empty").read_bytes() == b""


def test_renames_come_back(mount):
    (mount.path / "best").rename(mount.path / "archive")
    (mount.path / "model").rename(mount.path / "archive/previous")
    (mount.path / "temp").write_bytes(b"new model")
    (mount.path / "temp").rename(mount.path / "model")
    for folder in recovered(mount):
        assert names(folder) == ["archive", "model"]
        assert (folder / "model").read_bytes() == b"new model"
        assert (folder / "archive/previous").read_bytes() == b"old model"
        assert (folder / "archive/model").read_bytes() == b"best model"


def test_removals_come_back(mount):
    (mount.path / "model").unlink()
    shutil.rmtree(mount.path / "best")
    assert names(mount.disk) == ["best", "model"]
    for folder in recovered(mount):
        assert names(folder) == []


def test_attributes_and_links_come_back(mount):
    (mount.path / "new").write_bytes(b"new")
    for name in ("model", "new", "best"):
        os.chmod(mount.path / name, 0o750)
        os.setxattr(mount.path / name, "user.loss", b"0.25")
        os.utime(mount.path / name, ns=(10**18, 10**18 + 7))
    os.symlink("new", mount.path / "last")
    os.link(mount.path / "new", mount.path / "twin")
    for folder in recovered(mount):
        for name in ("model", "new", "best"):
            stat = (folder / name).stat()
            assert (stat.st_mode & 0o777, stat.st_mtime_ns) == (0o750, 10**18 + 7)
            assert os.getxattr(folder / name, "user.loss") == b"0.25"
        assert os.readlink(folder / "last") == "new"
        assert (folder / "twin").samefile(folder / "new")


@pytest.mark.parametrize("flush_at", [None, 10], ids=["in RAM", "on disk"])
def test_every_record_appended_to_a_log_comes_back(mount, flush_at):
    records = [b"loss %d\n" % step for step in range(30)]
    for step, record in enumerate(records):
        with open(mount.path / "events", "ab") as log:
            log.write(record)
        if step == flush_at:
            mount.flush()
    for folder in recovered(mount):
        assert (folder / "events").read_bytes() == b"".join(records)


def test_a_spilled_save_comes_back(workspace):
    workspace.mount("ram=8M")
    data = noise(24 * MIB, 1)
    (workspace.path / "model").write_bytes(data)
    assert workspace.status()["spilled_bytes"] > 0
    for folder in recovered(workspace):
        assert (folder / "model").read_bytes() == data


def test_a_save_that_was_open_gives_way_to_the_one_before(mount):
    (mount.path / "model").write_bytes(b"finished")
    unfinished = os.open(mount.path / "model", os.O_WRONLY | os.O_TRUNC)
    try:
        os.write(unfinished, b"unfin")
        mount.kill()
    finally:
        with pytest.raises(OSError):
            os.close(unfinished)
    mount.mount()
    assert (mount.path / "model").read_bytes() == b"finished"


def test_a_second_kill_after_recovery_loses_nothing_either(mount):
    (mount.path / "first.npy").write_bytes(npy(1))
    mount.kill()
    mount.mount()
    (mount.path / "second.npy").write_bytes(npy(2))
    for folder in recovered(mount):
        assert (folder / "first.npy").read_bytes() == npy(1)
        assert (folder / "second.npy").read_bytes() == npy(2)


@pytest.mark.parametrize("name", ["model", "new"])
def test_a_recovered_save_goes_beside_newer_work_in_the_bare_directory(mount, name):
    (mount.path / name).write_bytes(b"from RAM")
    mount.kill()
    (mount.disk / name).write_bytes(b"newer work")
    assert name in mount.mount().stderr
    assert any(name in error for error in mount.status()["errors"])
    mount.unmount()
    assert (mount.path / name).read_bytes() == b"newer work"
    assert [path.read_bytes() for path in mount.path.glob(f"{name}.*")] == [b"from RAM"]


def test_a_recovered_removal_spares_newer_work_in_the_bare_directory(mount):
    (mount.path / "model").unlink()
    shutil.rmtree(mount.path / "best")
    mount.kill()
    (mount.disk / "model").write_bytes(b"newer work")
    (mount.disk / "best/notes").write_bytes(b"newer notes")
    mount.mount()
    mount.unmount()
    assert (mount.path / "model").read_bytes() == b"newer work"
    assert (mount.path / "best/notes").read_bytes() == b"newer notes"


def test_a_recovered_rename_spares_newer_work_in_the_bare_directory(mount):
    (mount.path / "best/model").rename(mount.path / "model")
    mount.kill()
    (mount.disk / "model").write_bytes(b"newer work")
    mount.mount()
    mount.unmount()
    assert (mount.path / "model").read_bytes() == b"newer work"
    assert b"best model" in [path.read_bytes() for path in mount.path.glob("**/model*")]
