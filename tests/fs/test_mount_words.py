"""The options that mount(8) knows for every filesystem."""

import contextlib
import os
import pickle
import signal
from pathlib import Path

import pytest

from tests.support.mounts import run, wait_until
from tests.support.users import ALICE, ROOT
from tests.support.writers import MIB, noise

WITHOUT_EFFECT = (
    "defaults,auto,noauto,user,user=ada,nouser,users,nousers,owner,noowner,group,nogroup,nofail,"
    '_netdev,comment="a,b",x-gvfs-show,X-mount.mkdir=0755,atime,noatime,diratime,nodiratime,'
    "relatime,norelatime,nostrictatime,strictatime,nolazytime,lazytime,noiversion,iversion,nomand,"
    "mand,loud,silent,seclabel,nosymfollow,symfollow,sync,async"
)


def mount_with(sandbox, user, words, check=True):
    done = sandbox.shell(user, f"mount.tierfs workspace -o \"$OPTIONS\" -o '{words}'", check)
    if done.returncode == 0:
        sandbox.adopt(user, "workspace")
    return done


def shown(sandbox, column="OPTIONS"):
    listed = sandbox.shell(ROOT, f"findmnt -no {column} --mountpoint workspace", check=False)
    return set(filter(None, listed.stdout.strip().split(",")))


def assert_it_saves(sandbox, user):
    sandbox.shell(user, "echo 1 > workspace/model; tierfs unmount workspace")
    assert (sandbox.workspace / "model").read_text() == "1\n"


@pytest.mark.parametrize("user", [ROOT, ALICE])
def test_words_without_effect_are_taken_in_silence(sandbox, user):
    assert mount_with(sandbox, user, WITHOUT_EFFECT).stderr == ""
    assert "nosymfollow" not in shown(sandbox)
    assert_it_saves(sandbox, user)


@pytest.mark.parametrize("user", [ROOT, ALICE])
def test_labels_are_left_out_without_selinux(sandbox, user):
    if Path("/sys/fs/selinux/enforce").exists():
        pytest.skip("this machine has SELinux")
    kinds = ("context", "fscontext", "defcontext", "rootcontext")
    mount_with(sandbox, user, ",".join(f'{kind}="u:r:t:s0:c1,c2"' for kind in kinds))
    assert_it_saves(sandbox, user)


@pytest.mark.parametrize("word", ["sync", "dirsync"])
def test_with_sync_saves_and_names_reach_the_disk_unasked(workspace, word):
    run("mount.tierfs", workspace.path, "-o", f"{word},ram=64M,ramdir={workspace.ramdir}")
    workspace.watch_daemon()
    (workspace.path / "run").mkdir()
    assert (workspace.disk / "run").is_dir()
    (workspace.path / "run/model").write_text("1")
    wait_until((workspace.disk / "run/model").exists, "the save is flushed")
    (workspace.path / "run/model").rename(workspace.path / "model")
    assert (workspace.disk / "model").read_text() == "1"
    (workspace.path / "model").unlink()
    assert not (workspace.disk / "model").exists()
    assert word in run("findmnt", "-no", "OPTIONS", workspace.path).stdout.strip().split(",")


@pytest.mark.parametrize("mode", ["ab", "wb", "w+b"])
def test_with_sync_a_write_to_a_new_file_is_on_disk_when_it_returns(workspace, mode):
    workspace.mount("sync")
    with open(workspace.path / "events", mode, buffering=0) as events:
        for count in (1, 2):
            events.write(b"1")
            assert (workspace.disk / "events").read_bytes() == b"1" * count


@pytest.mark.parametrize("mode", ["wb", "w+b"])
def test_with_sync_a_save_takes_its_place_at_its_close_and_no_sooner(workspace, mode):
    (workspace.path / "model").write_bytes(b"old")
    workspace.mount("sync")
    with open(workspace.path / "model", mode, buffering=0) as file:
        for step in (1, 2):
            file.write(pickle.dumps(step))
            assert (workspace.disk / "model").read_bytes() == b"old"
    assert (workspace.disk / "model").read_bytes() == pickle.dumps(1) + pickle.dumps(2)


@pytest.mark.parametrize("access", [os.O_WRONLY, os.O_RDWR])
@pytest.mark.parametrize("end", [signal.SIGTERM, signal.SIGKILL], ids=lambda end: end.name)
def test_with_sync_half_a_save_displaces_nothing(workspace, access, end):
    old = noise(2 * MIB)
    (workspace.path / "model").write_bytes(old)
    workspace.mount("sync")
    saving = os.open(workspace.path / "model", access | os.O_TRUNC)
    try:
        os.write(saving, noise(MIB, 1))
        workspace.strike() if end == signal.SIGKILL else workspace.signal(end)
        workspace.wait_for_exit()
    finally:
        with contextlib.suppress(OSError):
            os.close(saving)
    workspace.mount()
    workspace.unmount(check=False)
    assert (workspace.path / "model").read_bytes() == old


def test_nosymfollow_holds_and_leaves_the_other_flags(sandbox):
    sandbox.shell(ROOT, "echo 1 > workspace/model; ln -s model workspace/link")
    mount_with(sandbox, ROOT, "nosymfollow,noexec,dev,ro")
    assert shown(sandbox, "VFS-OPTIONS") == {"ro", "nosuid", "noexec", "noatime", "nosymfollow"}
    assert "symbolic links" in sandbox.shell(ROOT, "cat workspace/link", check=False).stderr


def test_nosymfollow_is_never_dropped_for_a_normal_user(sandbox):
    done = mount_with(sandbox, ALICE, "nosymfollow", check=False)
    version = run("fusermount3", "-V").stdout.split()[-1].split(".")
    if int(version[1]) >= 17:
        assert "nosymfollow" in shown(sandbox)
    else:
        assert "nosymfollow needs root" in done.stderr
        assert not shown(sandbox)


def test_propagation_is_set_by_root_and_refused_to_others(sandbox):
    assert "rshared needs root" in mount_with(sandbox, ALICE, "rshared", check=False).stderr
    assert not shown(sandbox)
    mount_with(sandbox, ROOT, "rshared")
    assert shown(sandbox, "PROPAGATION") == {"shared"}
