"""`tierfs upgrade` hands a live mount to the installed program, or leaves it as it was."""

import json
import os
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support.mounts import BIN, TIMEOUT, is_mounted, run, wait_until


@pytest.fixture
def installed(tmp_path):
    """A folder with the programs, to be replaced as a package manager does."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for program in ("tierfs", "mount.tierfs"):
        shutil.copy(BIN / program, folder)
    return folder


def install(folder, contents):
    (folder / "new").write_bytes(contents)
    (folder / "new").chmod(0o755)
    (folder / "new").rename(folder / "mount.tierfs")


def program_of(mount):
    return Path(f"/proc/{mount.status()['pid']}/exe").stat().st_ino


def test_a_mount_keeps_its_program_until_it_is_upgraded(workspace, installed):
    run(installed / "mount.tierfs", workspace.path, "-o", f"ram=64M,ramdir={workspace.ramdir}")
    workspace.watch_daemon()
    old = program_of(workspace)
    install(installed, (BIN / "mount.tierfs").read_bytes())
    workspace.restart()
    assert program_of(workspace) == old
    done = run(installed / "tierfs", "upgrade", workspace.path)
    assert f"now served by {installed}/mount.tierfs" in done.stdout
    workspace.watch_daemon()
    new = (installed / "mount.tierfs").stat().st_ino
    assert program_of(workspace) == new
    workspace.restart()
    assert program_of(workspace) == new


TRIAL_ONLY = f'#!/bin/sh\n[ "$2" = trial ] && exec {BIN}/mount.tierfs "$@"\nexit 1\n'
BROKEN = {
    "garbage": (b"\0", "cannot take over"),
    "another program": (b"#!/bin/sh\n", "cannot take over"),
    "a missing library": (b"#!/bin/sh\necho no libfuse >&2; exit 127\n", "no libfuse"),
    "fails later": (TRIAL_ONLY.encode(), "did not start"),
}


@pytest.mark.parametrize("kind", BROKEN)
def test_the_old_program_goes_on_if_the_new_one_cannot_start(mount, installed, kind):
    contents, cause = BROKEN[kind]
    install(installed, contents)
    old, pid = program_of(mount), mount.pid
    with open(mount.path / "model", "w", buffering=1) as file:
        file.write("before\n")
        done = run(installed / "tierfs", "upgrade", mount.path, check=False)
        status = mount.watch_daemon()
        file.write("after\n")
    assert done.returncode == 1 and cause in done.stderr and "goes on" in done.stderr
    assert program_of(mount) == old and (status["pid"] == pid) == (kind != "fails later")
    assert status["upgrades"] == status["restarts"] == 0
    mount.unmount()
    assert (mount.path / "model").read_text() == "before\nafter\n"


def test_a_program_refuses_formats_that_it_cannot_read():
    def refusal(versions):
        done = run("mount.tierfs", "--as", "trial", versions, check=False)
        return done.stderr if done.returncode else None

    assert refusal("2 2 5") is None
    for versions in ("999 2 5", "2 999 5", "2 2 999", "2"):
        assert "older" in refusal(versions)
    for versions in ("1 2 5", "2 1 5"):
        assert "too old" in refusal(versions)


def test_a_program_inside_the_mount_can_unmount_it(mount, installed):
    shutil.copytree(installed, mount.path / "bin")
    run(mount.path / "bin" / "tierfs", "unmount", mount.path)
    mount.wait_for_exit()
    assert (mount.disk / "bin" / "tierfs").is_file()


def test_a_program_inside_the_mount_is_refused(mount, installed):
    shutil.copytree(installed, mount.path / "bin")
    done = run(mount.path / "bin" / "tierfs", "upgrade", mount.path, check=False)
    assert "inside the mount" in done.stderr


def test_without_a_journal_it_is_refused(mount):
    (Path(mount.status()["ram_path"]) / "journal").unlink()
    assert "no journal" in run("tierfs", "upgrade", mount.path, check=False).stderr
    assert mount.status()["pid"] == mount.pid


def test_on_a_disk_that_has_turned_read_only_it_is_refused(disk, on_disk):
    on_disk.mount()
    (on_disk.path / "model").write_text("saved")
    run("mount", "-o", "remount,ro", disk.root)
    done = run("tierfs", "upgrade", on_disk.path, check=False)
    assert "Read-only" in done.stderr and on_disk.status()["pid"] == on_disk.pid
    assert (on_disk.path / "model").read_text() == "saved"


def test_a_daemon_of_the_first_release_is_told_to_be_remounted(mount):
    device, status = mount.path.stat().st_dev, mount.status()
    del status["keeper_pid"]
    mount.kill()

    def answer_as_that_one():
        with listener.accept()[0] as client:
            client.recv(4096)
            client.sendall(json.dumps(status).encode() + b"\n")

    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(TIMEOUT)
        listener.bind(f"\0tierfs/{os.major(device)}:{os.minor(device)}/older")
        listener.listen()
        (daemon := threading.Thread(target=answer_as_that_one)).start()
        done = run("tierfs", "upgrade", mount.path, check=False)
        daemon.join()
    assert done.returncode == 1 and f"run `tierfs unmount {mount.path}`" in done.stderr


def test_a_process_in_the_foreground_lasts_as_long_as_its_mount(workspace):
    options = f"foreground,flush=never,ram=64M,ramdir={workspace.ramdir}"
    with subprocess.Popen([BIN / "mount.tierfs", workspace.path, "-o", options]) as process:
        try:
            wait_until(lambda: is_mounted(workspace.path), "it has mounted")
            (workspace.path / "model").write_text("saved")
            workspace.upgrade()
            workspace.restart()
            assert process.poll() is None
            process.send_signal(signal.SIGTERM)
            assert process.wait(TIMEOUT) == 0
        finally:
            process.kill()
    assert not is_mounted(workspace.path) and (workspace.path / "model").read_text() == "saved"
