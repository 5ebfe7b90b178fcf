"""What mount.tierfs and tierfs accept, refuse and print."""

import contextlib
import json
import os
import pty
import select
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support.mounts import BIN, TIMEOUT, is_mounted, run
from tests.support.users import ROOT, require_root
from tests.support.writers import MIB, noise, stop


def refusal(*command):
    done = run(*command, check=False)
    assert done.returncode > 0
    assert done.stdout == ""
    return done.stderr


def mount_refusal(workspace, options=""):
    return refusal("mount.tierfs", workspace.path, "-o", f"ramdir={workspace.ramdir},{options}")


@pytest.mark.parametrize(
    ("option", "explanation"),
    [
        ("flsuh=1m", "did you mean 'flush'"),
        ("allowother", "did you mean 'allow_other'"),
        ("zzzzzzzz", "unknown option 'zzzzzzzz'"),
        ("ram=lots", "ram=lots"),
        ("ram=-1G", "ram=-1G"),
        ("ram=512", "unit"),
        ("ram=99999999999999999999G", "ram=99999999999999999999G"),
        ("flush=soon", "flush=soon"),
        ("flush=-5m", "flush=-5m"),
        ("idle=5parsecs", "idle=5parsecs"),
        ("flush", "needs a value"),
        ("fsync=maybe", "ram or disk"),
        ("ro=1", "takes no value"),
    ],
)
def test_bad_option_is_explained_and_nothing_is_touched(workspace, option, explanation):
    assert explanation in mount_refusal(workspace, option)
    assert os.listdir(workspace.path) == os.listdir(workspace.ramdir) == []
    assert not is_mounted(workspace.path)


def test_usual_mount_words_are_accepted_and_the_type_is_fuse_tierfs(workspace):
    workspace.mount("defaults,noauto,nofail,noatime,noexec,x-systemd.automount")
    kind, flags = run("findmnt", "-no", "FSTYPE,OPTIONS", workspace.path).stdout.split()
    assert kind == "fuse.tierfs"
    assert "noexec" in flags.split(",")


def test_second_mount_is_refused_and_the_first_goes_on(mount):
    (mount.path / "inner").mkdir()
    assert "already mounted" in mount_refusal(mount)
    assert "already mounted" in refusal(
        "mount.tierfs", mount.path / "inner", "-o", f"ramdir={mount.ramdir}"
    )
    assert mount.status()["pid"] == mount.pid


def test_ramdir_must_be_on_tmpfs(workspace, tmp_path):
    if run("stat", "-fc", "%T", tmp_path).stdout == "tmpfs\n":
        pytest.skip("the temporary folder is itself on tmpfs")
    assert f"{tmp_path} is not on tmpfs" in mount_refusal(workspace, f"ramdir={tmp_path}")


@pytest.mark.parametrize("option", ["ramdir", "log"])
def test_option_with_a_missing_path_names_it(workspace, tmp_path, option):
    (tmp_path / "file").touch()
    assert f"{tmp_path}/file/x" in mount_refusal(workspace, f"{option}={tmp_path}/file/x")
    assert not is_mounted(workspace.path)


@pytest.mark.parametrize(("name", "reason"), [("gone", "no such"), ("file", "not a directory")])
def test_only_a_directory_can_be_mounted(make_mount, ramdir, tmp_path, name, reason):
    (tmp_path / "file").touch()
    message = refusal("mount.tierfs", tmp_path / name, "-o", f"ramdir={ramdir}")
    assert str(tmp_path / name) in message
    assert reason in message.lower()


def test_missing_dev_fuse_is_explained(sandbox):
    script = 'mount -t tmpfs none /dev; mount.tierfs workspace -o "ramdir=$HOME/dev"'
    done = sandbox.shell(ROOT, script, check=False)
    assert done.returncode != 0
    assert "/dev/fuse" in done.stderr
    assert "modprobe fuse" in done.stderr


def test_mounting_the_working_directory_warns_about_the_shell(workspace):
    script = 'echo $$; "$0" . -o "$1" || exit 1'
    options = f"ram=64M,ramdir={workspace.ramdir}"
    done = run("sh", "-c", script, BIN / "mount.tierfs", options, cwd=workspace.path)
    workspace.watch_daemon()
    assert f"sh (pid {done.stdout.strip()}) has its working directory in" in done.stderr
    assert 'cd "$PWD"' in done.stderr


def test_mounting_warns_about_a_file_that_is_already_open(sandbox):
    script = 'exec 7> workspace/train.log; mount.tierfs workspace -o "$OPTIONS";'
    done = sandbox.shell(ROOT, script + "tierfs unmount workspace")
    assert f"has {sandbox.workspace}/train.log open" in done.stderr


def test_mounting_an_unused_directory_prints_nothing(sandbox):
    done = sandbox.shell(ROOT, 'mount.tierfs workspace -o "$OPTIONS"; tierfs unmount workspace')
    assert done.stdout + done.stderr == ""


def status_rows(mount):
    lines = run("tierfs", "status", mount.path).stdout.splitlines()
    assert lines[0].startswith(str(mount.path))
    return {line[:23].strip(): line[23:] for line in lines[1:]}


def test_status_accounts_for_what_was_written_saved_and_is_at_risk(workspace):
    workspace.mount("flush=1h")
    for seed in range(4):
        (workspace.path / "model").write_bytes(noise(MIB, seed))
    status, rows = workspace.status(), status_rows(workspace)
    assert (status["written_bytes"], status["flushed_bytes"]) == (4 * MIB, 0)
    assert MIB == status["dirty_bytes"] <= status["ram_bytes"] <= status["ram_limit_bytes"]
    assert status["oldest_dirty_seconds"] >= 0
    assert status["held_back"] == status["errors"] == []
    assert "4 saves" in rows["Written by programs"]
    assert "75%" in rows["Saved"]
    assert "1 file" in rows["At risk"]
    assert rows["Next flush"].startswith("in ")

    workspace.flush()
    status, rows = workspace.status(), status_rows(workspace)
    assert (status["flushed_bytes"], status["dirty_bytes"]) == (MIB, 0)
    assert "1 flush" in rows["Written to disk"]
    assert rows["At risk"] == "nothing"


def test_hostile_name_cannot_forge_or_break_the_output(mount):
    name = os.fsdecode(b'evil"\\{}%s\x1b[2J\xff\xc2\x9b\r\nforged')
    with open(mount.path / name, "wb", buffering=0) as file:
        file.write(b"unfinished")
        (listed,) = mount.status()["being_written"]
        outputs = [listed, run("tierfs", "status", mount.path).stdout, mount.flush().stderr]
    for output in outputs:
        (line,) = [line for line in output.split("\n") if "evil" in line]
        assert "forged" in line
        assert line.isprintable()
        assert "\N{REPLACEMENT CHARACTER}" not in line


def test_path_may_be_anything_inside_the_mount(mount, tmp_path):
    (mount.path / "run").mkdir()
    (mount.path / "run/model").touch()
    (tmp_path / "link").symlink_to(mount.path / "run")
    for path in ("workspace/", "workspace//run/.", "workspace/run/model", "link"):
        done = run("tierfs", "status", "--json", path, cwd=tmp_path)
        assert json.loads(done.stdout)["pid"] == mount.pid


@pytest.mark.parametrize("command", ["status", "flush-now", "unmount"])
def test_path_outside_any_mount_is_refused(mount, tmp_path, command):
    (tmp_path / "workspace2").mkdir()
    assert "not inside a tierfs mount" in refusal("tierfs", command, tmp_path / "workspace2")
    assert is_mounted(mount.path)


def test_path_defaults_to_the_current_mount_else_the_only_one(sandbox):
    def pid_from(folder):
        return json.loads(sandbox.shell(ROOT, f"cd {folder}; tierfs status --json").stdout)["pid"]

    assert "no tierfs is mounted" in sandbox.shell(ROOT, "tierfs status", check=False).stderr
    first = sandbox.mount(ROOT)
    assert pid_from(".") == first["pid"]
    (sandbox.home / "other").mkdir()
    second = sandbox.mount(ROOT, folder="other")
    assert (pid_from("workspace"), pid_from("other")) == (first["pid"], second["pid"])
    ambiguous = sandbox.shell(ROOT, "tierfs status", check=False)
    assert ambiguous.returncode != 0
    assert first["mountpoint"] in ambiguous.stderr
    assert second["mountpoint"] in ambiguous.stderr


@pytest.mark.parametrize("name", ["a,ro", "a b\tc", "a\nb", "a\\040b\\", "é\udcff"], ids=ascii)
def test_mount_path_may_hold_odd_characters_and_end_in_a_slash(make_mount, tmp_path, name):
    (tmp_path / name).mkdir()
    mount = make_mount(tmp_path / name)
    run("mount.tierfs", f"{name}/", "-o", f"ram=64M,ramdir={mount.ramdir}/", cwd=tmp_path)
    mount.watch_daemon()
    (mount.path / "model").write_text("weights")
    assert not (mount.disk / "model").exists()
    assert "already mounted" in mount_refusal(mount)
    run("tierfs", "unmount", f"{name}/", cwd=tmp_path)
    assert not is_mounted(mount.path)
    assert (mount.path / "model").read_text() == "weights"


def test_log_file_is_appended_to_and_tells_the_mounts_life(workspace, tmp_path):
    log = tmp_path / "tierfs.log"
    log.write_text("an earlier run\n")
    workspace.mount(f"log={log}")
    (workspace.path / "model").write_text("weights")
    stop(workspace)
    earlier, *lines = log.read_text().splitlines()
    assert earlier == "an earlier run"
    assert f"serving {workspace.path}" in lines[0]
    assert any("flushed" in line for line in lines)
    assert "unmounted" in lines[-1]


def test_log_inside_the_mount_is_refused(workspace):
    assert "inside" in mount_refusal(workspace, f"log={workspace.path}/tierfs.log")


@pytest.fixture
def own_disk(tmp_path):
    """A filesystem that the test may freeze."""
    require_root()
    image, folder = tmp_path / "image", tmp_path / "disk"
    folder.mkdir()
    run("mkfs.ext4", "-q", image, "32M")
    if run("mount", "-o", "loop", image, folder, check=False).returncode != 0:
        pytest.skip("cannot mount a loop device")
    yield folder
    run("umount", "--lazy", folder)


def test_long_flush_shows_progress_on_a_terminal(own_disk, make_mount):
    (own_disk / "workspace").mkdir()
    mount = make_mount(own_disk / "workspace")
    mount.mount()
    (mount.path / "model").write_bytes(noise(MIB))
    with contextlib.ExitStack() as cleanup:
        screen, terminal = pty.openpty()
        cleanup.callback(os.close, screen)
        cleanup.callback(os.close, terminal)
        run("fsfreeze", "--freeze", own_disk)
        try:
            command = [BIN / "tierfs", "flush-now", mount.path]
            flush = subprocess.Popen(command, stdout=terminal, stderr=terminal)
            cleanup.callback(flush.kill)
            shown = b""
            while b"%" not in shown:
                assert select.select([screen], [], [], TIMEOUT)[0], "no progress was shown"
                shown += os.read(screen, 4096)
        finally:
            run("fsfreeze", "--unfreeze", own_disk)
        assert flush.wait(TIMEOUT) == 0
    assert b"flushing [" in shown
    assert (mount.disk / "model").read_bytes() == noise(MIB)


def connect_to(mount):
    """Picks the socket by its inode, so that it is this daemon's and no other's."""
    own = set()
    for descriptor in Path(f"/proc/{mount.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            own.add(os.readlink(descriptor))
    rows = [line.split() for line in Path("/proc/net/unix").read_text().splitlines()]
    (name,) = {row[7] for row in rows if len(row) == 8 and f"socket:[{row[6]}]" in own}
    client = socket.socket(socket.AF_UNIX)
    client.settimeout(TIMEOUT)
    client.connect(name.replace("@", "\0", 1))
    return client


GARBAGE = {
    "an empty line": b"\n",
    "binary": b"\0\xff\xfe\n",
    "not an object": b"[1]\n",
    "cut short": b'{"command": "sta\n',
    "an unknown command": b'{"command": "dance"}\n',
    "a wrong type": b'{"command": "flush", "force": []}\n',
    "deep nesting": b'{"a":' + b"[" * 30_000 + b"]" * 30_000 + b"}\n",
    "an endless line": b"x" * 100_000,
}


@pytest.mark.parametrize("garbage", GARBAGE.values(), ids=GARBAGE)
def test_garbage_on_the_control_socket_gets_an_error(mount, garbage):
    with connect_to(mount) as client, client.makefile("rb") as replies:
        client.sendall(garbage)
        assert json.loads(replies.readline())["error"]
    assert mount.status()["pid"] == mount.pid


def test_silent_and_vanishing_clients_do_not_hold_up_others(mount):
    (mount.path / "model").write_text("weights")
    with connect_to(mount):
        with connect_to(mount) as vanishing:
            vanishing.sendall(b'{"command": "flush"}\n')
        mount.flush()
    assert (mount.disk / "model").read_text() == "weights"


def test_a_directory_in_brackets_is_not_a_list(tmp_path):
    (tmp_path / "[a,b]").mkdir()
    told = run("mount.tierfs", "-fv", "[a,b]", cwd=tmp_path).stdout
    assert told == f"mount.tierfs: would mount {tmp_path}/[a,b] on {tmp_path}/[a,b]\n"
