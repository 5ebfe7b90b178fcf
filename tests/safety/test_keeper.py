"""The keeper restarts a dead daemon, and programs go on as if after a pause."""

import errno
import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from tests.cuda.raw_client import RawClient
from tests.safety.files import held_back, names, torch_zip
from tests.safety.storm import OPTIONS, storm
from tests.support.mounts import BIN, TIMEOUT, has_exited, is_mounted, run, wait_until
from tests.support.users import ALICE, Sandbox
from tests.support.writers import MIB, noise


@pytest.fixture(params=["restart", "upgrade"])
def pause(request):
    return lambda mount: getattr(mount, request.param)()


@pytest.mark.parametrize("options", OPTIONS)
def test_programs_notice_no_kill_and_no_upgrade(workspace, tmp_path, options):
    steps = storm(workspace, tmp_path, options, kills=12, upgrades=3, seed=1)
    assert min(steps.values()) > 0


def test_counts_options_and_what_is_pending_stay(workspace, tmp_path, pause):
    (tmp_path / "t.toml").write_text('[[rule]]\nmatch = "*.tmp"\ntier = "ram"\n')
    workspace.mount(f"config={tmp_path}/t.toml,flush=1h")
    (tmp_path / "t.toml").unlink()
    options = "keep=7,ram=100M,idle=2h,fsync=disk,history=5,budget=9G,latest=step-*"
    run("tierfs", "set", workspace.path, *options.split(","))
    (workspace.path / "model").write_bytes(noise(MIB, 1))
    inode = (workspace.path / "model").stat().st_ino
    before, after = workspace.status(), pause(workspace)
    for key in ("keeper_pid", "keep", "rules", "ram_limit_bytes", "written_bytes", "dirty_bytes"):
        assert after[key] == before[key], key
    for key in ("idle_seconds", "idle_follows_saves", "fsync", "history", "budget_bytes", "latest"):
        assert after[key] == before[key], key
    assert after["pid"] != before["pid"] and after["restarts"] + after["upgrades"] == 1
    assert before["next_flush_seconds"] >= after["next_flush_seconds"] > 3000
    assert names(workspace.disk) == []
    assert [entry.inode() for entry in os.scandir(workspace.path)] == [inode]


def test_a_flush_that_is_due_later_still_comes(workspace, pause):
    workspace.mount("flush=1s")
    (workspace.path / "model").write_text("1")
    pause(workspace)
    wait_until(lambda: names(workspace.disk) == ["model"], "it is flushed")


def test_an_open_save_stays_open_and_off_the_disk(mount, pause):
    old, new = torch_zip(1), torch_zip(2)
    (mount.path / "model.pt").write_bytes(old)
    mount.flush()
    with open(mount.path / "model.pt", "wb", buffering=0) as file:
        file.write(new[:5000])
        assert pause(mount)["being_written"] == ["model.pt"]
        mount.flush(check=False)
        assert (mount.disk / "model.pt").read_bytes() == old
        file.write(new[5000:])
    mount.flush()
    assert (mount.disk / "model.pt").read_bytes() == new


def test_a_removed_file_gives_its_ram_back_after_a_restart(mount):
    with open(mount.path / "scratch", "w+b", buffering=0) as file:
        (mount.path / "scratch").unlink()
        file.write(noise(20 * MIB, 1))
        mount.flush()
        assert mount.restart()["ram_bytes"] >= 20 * MIB
    wait_until(lambda: mount.status()["saves"] == 1, "it is closed, and so will not be spilled")
    run("tierfs", "set", mount.path, "ram=4M")
    wait_until(lambda: mount.status()["ram_bytes"] < 4 * MIB, "it is freed")
    assert mount.status()["spilled_bytes"] == 0


@pytest.mark.parametrize("other", ["finish", "fail"])
def test_marks_go_on_and_a_failed_one_is_not_forgotten(mount, pause, other):
    for name in "ab":
        (mount.path / name).write_text("old")
    mount.flush()
    with RawClient(mount) as first, RawClient(mount) as second:
        assert first.ask("mark", path=[]) == second.ask("mark", path=[]) == {}
        (mount.path / "a").write_text("new")
        first.ask(other)
        pause(mount)
        mount.flush(check=False)
        assert (mount.disk / "a").read_text() == "old"
        (mount.path / "b").write_text("new")
        assert second.ask("finish") == ({} if other == "finish" else {"held_back": True})
    mount.flush(check=False)
    expected = "new" if other == "finish" else "old"
    assert [(mount.disk / name).read_text() for name in "ab"] == [expected] * 2


@pytest.mark.parametrize("client", ["settles", "dies", "is old"])
def test_a_direct_save_under_way_keeps_its_set_together(mount, start_python, client):
    for name in "ab":
        (mount.path / name).write_text("old")
    mount.flush()
    script = f"""
import sys, types, pathlib
sys.path.insert(0, {str(Path(__file__).parents[2])!r})
from tests.cuda.raw_client import RawClient
mount = types.SimpleNamespace(path=pathlib.Path(sys.argv[1]))
lost = RawClient(mount)
(mount.path / "a").write_text("new")
assert "slot" in lost.ask("reserve", size=9, folder=[], settles={client != "is old"})
print("ready", flush=True)
input()
(mount.path / "b").write_text("new")
assert RawClient(mount).ask("settle", folder=[]) == {{}}
"""
    saver = start_python(script, mount.path)
    mount.restart()
    with RawClient(mount) as stranger:
        stranger.ask("settle", folder=[])
    if client == "settles":
        assert "a save is open" in json.dumps(mount.status()["jobs"])
        saver.communicate("\n", TIMEOUT)
        assert saver.returncode == 0
    elif client == "dies":
        saver.kill()
    if client != "settles":
        wait_until(lambda: held_back(mount) == ["a"], "the rest of its save is held back")
    mount.flush(check=False)
    expected = "new" if client == "settles" else "old"
    assert [(mount.disk / name).read_text() for name in "ab"] == [expected] * 2


def test_a_read_only_mount_goes_on(workspace, pause):
    (workspace.path / "data").write_text("sample")
    workspace.mount("ro")
    with open(workspace.path / "data") as file:
        pause(workspace)
        assert file.read() == "sample"
    workspace.unmount()
    assert os.listdir(workspace.ramdir) == []


def test_a_dead_keeper_is_replaced_and_the_new_one_keeps_all(mount):
    with open(mount.path / "model", "w") as file:
        file.write("saved")
        for restarts in (1, 2):
            first = mount.status()
            os.kill(first["keeper_pid"], signal.SIGKILL)
            wait_until(
                lambda old=first: mount.status()["keeper_pid"] != old["keeper_pid"], "another"
            )
            assert mount.watch_daemon()["pid"] == first["pid"]
            assert mount.restart()["restarts"] == restarts
    mount.unmount()
    assert all(map(has_exited, mount.processes))
    assert (mount.path / "model").read_text() == "saved"


def test_a_daemon_that_crashes_again_and_again_ends_the_mount_and_loses_nothing(
    workspace, tmp_path
):
    workspace.mount(f"log={tmp_path}/log")
    (workspace.path / "model").write_text("saved")
    for _ in range(5):
        workspace.watch_daemon()
        workspace.signal(signal.SIGABRT)
        assert has_exited(workspace.processes[0], TIMEOUT)
    workspace.wait_for_exit()
    with pytest.raises(OSError) as failure:
        os.statvfs(workspace.path)
    assert failure.value.errno == errno.ENOTCONN
    assert "failed 5 times in a row (Aborted)" in (tmp_path / "log").read_text()
    workspace.mount()
    assert (workspace.path / "model").read_text() == "saved"


@pytest.mark.parametrize("lost", ["journal", "directory"])
def test_a_successor_that_cannot_start_does_not_hang_callers(tmp_path, make_mount, lost):
    source, point = tmp_path / "source", tmp_path / "point"
    source.mkdir(), point.mkdir()
    mount = make_mount(point)
    run("mount.tierfs", source, point, "-o", f"ram=64M,ramdir={mount.ramdir}")
    ram = Path(mount.watch_daemon()["ram_path"])
    (ram / "journal").unlink() if lost == "journal" else shutil.rmtree(source)
    mount.signal(signal.SIGKILL)
    with pytest.raises(OSError) as failure:
        os.statvfs(point)
    assert failure.value.errno in (errno.ENOTCONN, errno.ECONNABORTED)
    mount.wait_for_exit()


def test_flushing_to_a_removed_directory_fails_and_does_not_spin(tmp_path, make_mount):
    (tmp_path / "gone").mkdir(), (tmp_path / "point").mkdir()
    mount = make_mount(tmp_path / "point")
    run("mount.tierfs", tmp_path / "gone", mount.path, "-o", f"ram=64M,ramdir={mount.ramdir}")
    mount.watch_daemon()
    (mount.path / "model").write_text("1")
    shutil.rmtree(tmp_path / "gone")
    assert mount.flush(check=False).returncode == 1


def test_libraries_are_not_looked_for_inside_the_mount(workspace):
    workspace.mount(env=os.environ | {"LD_LIBRARY_PATH": f"{workspace.path}/venv/lib:/usr/lib"})
    assert workspace.restart()["restarts"] == 1


@pytest.mark.parametrize("options", ["keep=3", "keep=3,noexec"], ids=["policy", "another mount"])
def test_mounting_again_right_after_a_kill_succeeds(mount, options):
    (mount.path / "model").write_text("saved")
    keeper = mount.status()["keeper_pid"]
    mount.signal(signal.SIGKILL)
    mount.mount(options)
    status = mount.status()
    assert status["keep"] == 3 and (status["keeper_pid"] == keeper) == (options == "keep=3")
    wait_until(lambda: names(mount.disk) == ["model"], "it is flushed")
    assert "already mounted" in run("mount.tierfs", mount.path, check=False).stderr


def test_so_does_mounting_after_the_killed_mount_was_detached(mount):
    with open(mount.path / "train.log", "ab", buffering=0) as log:
        log.write(b"saved")
        mount.signal(signal.SIGKILL)
        run("fusermount3", "-uz", mount.path)
        mount.mount()
    assert (mount.path / "train.log").read_text() == "saved"


def test_without_a_keeper_a_kill_ends_the_mount(workspace):
    workspace.mount("nokeeper")
    assert workspace.status()["keeper_pid"] is None
    assert "nokeeper" in run("tierfs", "upgrade", workspace.path, check=False).stderr
    workspace.signal(signal.SIGKILL)
    workspace.wait_for_exit()
    assert "has died" in run("tierfs", "status", workspace.path, check=False).stderr


STRIKE = """
kill -KILL $(tierfs status --json workspace | grep -oP '"pid": *\\K\\d+')
echo two >&3; tierfs upgrade workspace; echo three >&3
tierfs status --json workspace > status
"""


@pytest.mark.parametrize("how", ["mount", "run"])
def test_a_normal_users_mount_goes_on(make_mount, ramdir, cleanup, how):
    sandbox = Sandbox(ramdir)
    cleanup.callback(sandbox.close)
    (sandbox.home / "job").write_text(f"exec 3> workspace/model; echo one >&3 {STRIKE}")
    (sandbox.home / "status").touch(0o666), (sandbox.home / "status").chmod(0o666)
    if how == "run":
        sandbox.shell(ALICE, 'tierfs run workspace -o "$OPTIONS" -- sh -e job')
    else:
        sandbox.mount(ALICE)
        sandbox.shell(ALICE, "sh -e job; tierfs unmount workspace")
    status = json.loads((sandbox.home / "status").read_text())
    assert (status["restarts"], status["upgrades"]) == (1, 1)
    assert (sandbox.workspace / "model").read_text() == "one\ntwo\nthree\n"
    assert os.listdir(ramdir) == []
    for pid in (status["pid"], status["keeper_pid"]):
        assert run("ps", "-o", "stat=", pid, check=False).stdout[:1] in ("", "Z")


def test_a_run_that_is_killed_after_a_restart_still_ends_its_mount(workspace):
    options = f"flush=never,ram=64M,ramdir={workspace.ramdir}"
    job = f"echo saved > {workspace.path}/model; echo; exec cat"
    command = [BIN / "tierfs", "run", workspace.path, "-o", options, "--", "sh", "-c", job]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        workspace.watch_daemon()
        workspace.restart()
        process.kill()
    workspace.wait_for_exit()
    assert not is_mounted(workspace.path) and (workspace.path / "model").read_text() == "saved\n"
