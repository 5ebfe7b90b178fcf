"""One disk dies under a mount that has a mirror, and the daemon lives on."""

import json
import signal

import pytest

from tests.safety import trainer
from tests.safety.rounds import fresh_mount, tree_after, wipe
from tests.safety.tier_rounds import MIRROR_WAS_AHEAD, files_below, write_config
from tests.support.mounts import is_mounted, run, wait_until

either_filesystem = pytest.mark.parametrize("rig", ["ext4", "xfs"], indirect=True)
# On the disk before the mount, and never looked at through it.
UNTOUCHED = ("old/run/model.bin", "notes.bin")


class Rig:
    """A workspace that holds the set of step 0, on a disk that can die. The mirror's cannot."""

    def __init__(self, disk, folder, make_mount):
        self.disk, self.mirror = disk, folder / "mirror"
        self.path = disk.root / "workspace"
        self.mirror.mkdir()
        (self.path / "old/run").mkdir(parents=True)
        for name in UNTOUCHED:
            trainer.perform(self.path, 0, "save", name)
        self.save_set(0)
        disk.sync()
        self._make_mount = make_mount
        self.mount = None

    def start(self, options=""):
        """The first mount fills the mirror, so that the second has no need to load anything."""
        self.mount = self._make_mount(self.path)
        self.mount.mount(f"mirror={self.mirror}")
        self.mount.unmount()
        self.mount.mount(f"mirror={self.mirror},{options}")
        self.mount.flush()
        self.disk.sync()

    def save_set(self, step):
        for action in trainer.actions(step):
            trainer.perform(self.path, step, *action)

    def mirror_has(self, step):
        """It may have more, since removals need not reach it."""
        saves = {name for name, saved in tree_after(step).items() if saved == step}
        return all(
            (self.mirror / name).exists()
            and (self.mirror / name).read_bytes() == trainer.contents(name, step)
            for name in saves
        )


@pytest.fixture
def rig(request, make_disk, tmp_path, make_mount):
    return Rig(make_disk(getattr(request, "param", "ext4")), tmp_path, make_mount)


def says_the_mirror_took_over(flush):
    return flush.returncode == 1 and "mirrored" in flush.stdout and flush.stderr


@either_filesystem
def test_saves_and_rotation_go_on_and_flush_now_takes_them_to_the_mirror(rig):
    rig.start()
    rig.save_set(1)
    rig.mount.flush()
    rig.disk.die()
    for step in range(2, 6):
        rig.save_set(step)
        assert says_the_mirror_took_over(rig.mount.flush(check=False))
        assert rig.mirror_has(step)
    # What came by this way also goes by it, or the mirror would fill up.
    assert not (rig.mirror / "checkpoint-3").exists()
    assert trainer.TORN not in trainer.read_tree(rig.mirror).values()


def test_the_schedule_takes_saves_to_the_mirror(rig):
    rig.start("flush=1s")
    rig.save_set(1)
    rig.mount.flush()
    rig.disk.die()
    for step in (2, 3):
        rig.save_set(step)
        wait_until(lambda step=step: rig.mirror_has(step), f"the mirror has step {step}", 8)


@either_filesystem
def test_files_that_the_daemon_never_loaded_can_be_saved_over_and_beside(rig):
    rig.start()
    rig.disk.die()
    names = (*UNTOUCHED, "old/run/new.bin", "new.bin")
    for name in names:
        trainer.perform(rig.path, 1, "save", name)
    rig.save_set(1)
    rig.save_set(2)
    assert says_the_mirror_took_over(rig.mount.flush(check=False))
    assert rig.mirror_has(2)
    tree = trainer.read_tree(rig.mirror)
    assert {name: tree.get(name) for name in names} == dict.fromkeys(names, 1)


@either_filesystem
def test_status_and_flush_now_answer_by_any_path_and_tell_of_the_dead_disk(rig):
    rig.start()
    rig.save_set(1)
    rig.disk.die()
    trainer.perform(rig.path, 2, "save", "weights.bin")
    ways = {
        "absolute": ([rig.path], "/"),
        "relative": ([rig.path.relative_to(rig.mirror.parent)], rig.mirror.parent),
        "inside": ([], rig.path),
        "dot": (["."], rig.path),
        "in a folder": ([], rig.path / "checkpoint-1"),
        "by a file": (["../weights.bin"], rig.path / "checkpoint-1"),
    }
    for way, (path, inside) in ways.items():
        flush = run("tierfs", "flush-now", *path, cwd=inside, check=False)
        assert says_the_mirror_took_over(flush), (way, flush)
        status = json.loads(run("tierfs", "status", "--json", *path, cwd=inside).stdout)
        assert status["errors"] and status["mirror"]["ahead"], way
        assert "failing main disk" in run("tierfs", "status", *path, cwd=inside).stdout, way


@pytest.mark.parametrize(
    ("rig", "ending"),
    [("ext4", "unmount"), ("xfs", "unmount"), ("xfs", "SIGTERM")],
    indirect=["rig"],
)
def test_ending_the_mount_leaves_a_mirror_that_mounts_in_its_place(
    rig, ending, tmp_path, make_mount
):
    rig.start()
    rig.save_set(1)
    rig.mount.flush()
    rig.disk.die()
    rig.save_set(2)
    if ending == "unmount":
        unmount = rig.mount.unmount(check=False)
        assert unmount.returncode == 1 and "only the mirror" in unmount.stderr
    else:
        rig.mount.signal(signal.SIGTERM)
    rig.mount.wait_for_exit()
    assert not is_mounted(rig.path)
    assert rig.mirror_has(2)

    (tmp_path / "in its place").mkdir()
    mount = make_mount(tmp_path / "in its place")
    run("mount.tierfs", rig.mirror, mount.path, "-o", f"ramdir={mount.ramdir}")
    mount.watch_daemon()
    tree = trainer.read_tree(mount.path)
    assert tree.items() >= (tree_after(2) | dict.fromkeys(UNTOUCHED, 0)).items()
    trainer.perform(mount.path, 3, "save", "weights.bin")
    assert mount.status()["errors"] == []
    mount.unmount()
    assert trainer.read_tree(rig.mirror)["weights.bin"] == 3


@pytest.mark.parametrize(("rig", "rebooted"), [("ext4", True), ("xfs", False)], indirect=["rig"])
def test_mounting_the_revived_disk_loses_no_save_that_only_the_mirror_had(rig, ramdir, rebooted):
    options = f"mirror={rig.mirror}"
    with fresh_mount(rig.path, ramdir) as mount:
        mount.mount(options)
        rig.save_set(1)
        mount.flush()
        rig.disk.die()
        rig.save_set(2)
        rig.save_set(3)
        mount.unmount(check=False)
        mount.wait_for_exit()
    assert rig.mirror_has(3)
    newer = {
        (name, trainer.contents(name, step))
        for name, step in trainer.read_tree(rig.mirror).items()
        if step in (2, 3)
    }
    if rebooted:
        wipe(ramdir)
    rig.disk.restart()

    with fresh_mount(rig.path, ramdir) as mount:
        mount.mount(options)
        mount.flush()
        assert not rebooted or MIRROR_WAS_AHEAD in str(mount.status()["errors"])
        mount.unmount()
        # Nor do later flushes and mounts clear them away.
        mount.mount(options)
        for step in (7, 8, 9):
            trainer.perform(rig.path, step, "save", "notes.bin")
            mount.flush()
        mount.unmount()
    assert trainer.read_tree(rig.mirror) == trainer.read_tree(rig.path)
    kept = {path.read_bytes() for path in files_below(rig.mirror, own=True).values()}
    assert [name for name, data in newer if data not in kept] == []


@pytest.fixture
def tiers(make_three_disks, workspace, tmp_path):
    """Mounts the workspace with a cold tier and a mirror, at the roots of the disks it returns."""
    disks = make_three_disks("ext4")
    workspace.mount(write_config(tmp_path / "config", disks["cold"].root, disks["mirror"].root))
    return disks


def test_the_mirror_keeps_a_whole_set_when_the_cold_disk_dies_before_it_is_copied(tiers, workspace):
    names = ("weights.bin", "average.cold")

    def save_and_flush(step):
        for name in names:
            trainer.perform(workspace.path, step, "save", name)
        return workspace.flush(check=False).returncode

    assert save_and_flush(1) == 0
    with tiers["mirror"].read_only():  # So it lags, as a slow one does.
        assert save_and_flush(2) == 1
        tiers["cold"].die()
    workspace.flush(check=False)
    tree = trainer.read_tree(tiers["mirror"].root)
    assert [tree[name] for name in names] in ([1, 1], [2, 2])


def test_the_mirror_keeps_the_last_copy_of_a_cold_file_whose_old_name_is_reused(tiers, workspace):
    trainer.perform(workspace.path, 1, "save", "model.cold")
    workspace.flush()
    tiers["cold"].die()
    trainer.perform(workspace.path, 2, "rename", "model.cold", "model.previous.cold")
    trainer.perform(workspace.path, 2, "save", "model.cold")
    workspace.flush(check=False)
    copies = files_below(tiers["mirror"].root, own=True).values()
    assert any(path.read_bytes() == trainer.contents("model.cold", 1) for path in copies)


def test_a_record_that_a_power_cut_left_empty_is_cleared_away(workspace, tmp_path):
    (tmp_path / "cold").mkdir()
    workspace.mount(f"cold={tmp_path / 'cold'}")
    workspace.unmount()
    record = workspace.path / ".tierfs/cold/links/12345"
    record.touch()
    workspace.mount(f"cold={tmp_path / 'cold'}")
    workspace.unmount()
    assert not record.exists()
