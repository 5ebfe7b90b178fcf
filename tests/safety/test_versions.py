"""Kept versions, `tierfs versions` and `tierfs restore`."""

import json
import shutil

import pytest

from tests.safety.devices import MIB
from tests.safety.files import names, npy, save_and_flush, set_aside
from tests.support.mounts import run
from tests.support.writers import noise

SET = ("optimizer.npy", "weights.npy")


def version(step):
    return npy(step, size=4096 * step)


def versions(path):
    return json.loads(run("tierfs", "versions", path, "--json").stdout)["versions"]


@pytest.fixture(params=["mounted", "unmounted"])
def folder(workspace, request):
    """Steps 1 to 3 of a set, flushed one by one, beside notes that were written once."""
    workspace.mount("keep=3")
    folder = workspace.path / "run"
    folder.mkdir()
    (folder / "notes").write_text("notes")
    for step in (1, 2, 3):
        for name in SET:
            (folder / name).write_bytes(version(step))
        workspace.flush()
    if request.param == "unmounted":
        workspace.unmount()
    return folder


def steps_in(folder):
    known = {version(step): step for step in (1, 2, 3)}
    return [known.get((folder / name).read_bytes()) for name in SET]


@pytest.mark.parametrize(
    ("option", "kept"), [("", [3]), ("keep=0", []), ("keep=2", [2, 3])], ids=["default", "0", "2"]
)
def test_keep_says_how_many_replaced_versions_stay(workspace, option, kept):
    workspace.mount(option)
    (workspace.path / "run").mkdir()
    save_and_flush(workspace, "run/model.npy", *map(version, (1, 2, 3, 4)))
    assert set_aside(workspace, "kept") == [("run/model.npy", version(step)) for step in kept]


def test_a_version_replaced_by_a_rename_is_kept(mount):
    save_and_flush(mount, "model.npy", version(1))
    (mount.path / "temp").write_bytes(version(2))
    (mount.path / "temp").rename(mount.path / "model.npy")
    mount.flush()
    assert set_aside(mount, "kept") == [("model.npy", version(1))]


def test_keeping_a_version_costs_no_copy(on_disk, disk):
    on_disk.mount()
    save_and_flush(on_disk, "model", noise(8 * MIB, 1))
    before = disk.written_bytes()
    save_and_flush(on_disk, "model", noise(8 * MIB, 2))
    assert disk.written_bytes() - before < 9 * MIB
    assert set_aside(on_disk, "kept") == [("model", noise(8 * MIB, 1))]


def test_a_removed_file_counts_as_its_own_newest_version(mount):
    (mount.path / "run").mkdir()
    for name in ("run/model", "gone", "stays"):
        save_and_flush(mount, name, b"old", b"new")
    shutil.rmtree(mount.path / "run")
    (mount.path / "gone").unlink()
    mount.flush()
    assert set_aside(mount, "kept") == [("stays", b"old"), ("gone", b"new"), ("run/model", b"new")]


def test_versions_of_a_file_are_numbered_from_the_newest(folder):
    listed = versions(folder / "weights.npy")
    assert [(each["number"], each["size_bytes"]) for each in listed] == [
        (1, len(version(2))),
        (2, len(version(1))),
    ]
    assert listed[0]["saved_at"] >= listed[1]["saved_at"]
    assert len(run("tierfs", "versions", folder / "weights.npy").stdout.splitlines()) >= 2


def test_a_version_of_a_folder_is_what_one_flush_replaced(folder):
    listed = versions(folder)
    assert [each["size_bytes"] for each in listed] == [2 * len(version(2)), 2 * len(version(1))]
    for each in listed:
        assert sorted(path.rsplit("/")[-1] for path in each["files"]) == list(SET)


@pytest.mark.parametrize(("flags", "step"), [((), 2), (("--version", 2), 1)])
def test_restoring_a_file_changes_only_it_and_a_second_restore_undoes_that(folder, flags, step):
    run("tierfs", "restore", folder / "weights.npy", *flags)
    assert steps_in(folder) == [3, step]
    run("tierfs", "restore", folder / "weights.npy")
    assert steps_in(folder) == [3, 3]


@pytest.mark.parametrize(("flags", "step"), [((), 2), (("--version", 2), 1)])
def test_restoring_a_folder_brings_back_a_set_and_a_second_restore_undoes_that(folder, flags, step):
    run("tierfs", "restore", folder, *flags)
    assert steps_in(folder) == [step, step]
    assert (folder / "notes").read_text() == "notes"
    run("tierfs", "restore", folder)
    assert steps_in(folder) == [3, 3]


@pytest.mark.parametrize(("name", "number"), [("notes", 1), ("weights.npy", 3), ("absent", 1)])
def test_restoring_a_version_that_does_not_exist_fails_and_changes_nothing(folder, name, number):
    failed = run("tierfs", "restore", folder / name, "--version", number, check=False)
    assert failed.returncode != 0 and name in failed.stderr
    assert versions(folder / "notes") == []
    assert steps_in(folder) == [3, 3]


def test_a_restore_over_a_save_still_in_ram_can_be_undone(mount):
    model = mount.path / "model.npy"
    save_and_flush(mount, model.name, version(1))
    model.write_bytes(version(2))
    run("tierfs", "restore", model)
    assert model.read_bytes() == version(1)
    run("tierfs", "restore", model)
    assert model.read_bytes() == version(2)


def test_a_restore_survives_a_killed_daemon(mount):
    save_and_flush(mount, "model.npy", version(1), version(2))
    run("tierfs", "restore", mount.path / "model.npy")
    mount.kill()
    mount.mount()
    assert (mount.path / "model.npy").read_bytes() == version(1)


@pytest.mark.parametrize("when", ["pending", "flushed", "unmounted"])
def test_a_removed_folder_is_listed_and_comes_back_as_it_was(mount, when):
    folder = mount.path / "runs" / "checkpoint-5"
    folder.mkdir(parents=True, mode=0o750)
    for name in SET:
        (folder / name).write_bytes(version(1))
        (folder / name).chmod(0o440)
    mount.flush()

    def attributes():
        paths = [folder, *(folder / name for name in SET)]
        return [(path.stat().st_mode, path.stat().st_mtime_ns) for path in paths]

    before = attributes()
    shutil.rmtree(folder.parent)
    {"pending": mount.status, "flushed": mount.flush, "unmounted": mount.unmount}[when]()
    assert not folder.parent.exists()  # The kernel now remembers that.
    assert [(each["removed"], len(each["files"])) for each in versions(folder)] == [(True, 2)]
    assert "(removed)" in run("tierfs", "versions", folder / SET[0]).stdout
    run("tierfs", "restore", folder)
    assert steps_in(folder) == [1, 1]
    assert attributes() == before
    assert "runs" in names(mount.path)
    assert (folder / SET[0]).stat().st_nlink == 1


def test_removing_and_restoring_copy_nothing_and_the_room_counts_as_free(on_disk, disk):
    on_disk.mount()
    free = shutil.disk_usage(on_disk.path).free
    save_and_flush(on_disk, "model", noise(8 * MIB, 1))
    before = disk.written_bytes()
    (on_disk.path / "model").unlink()
    on_disk.flush()
    assert shutil.disk_usage(on_disk.path).free > free - MIB
    run("tierfs", "restore", on_disk.path / "model")
    assert disk.written_bytes() - before < 2 * MIB
    assert (on_disk.disk / "model").read_bytes() == noise(8 * MIB, 1)
