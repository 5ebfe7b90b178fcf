"""An open save never displaces its predecessor, and what was written to a log is not lost."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.safety.devices import MIB
from tests.safety.files import npy, save_and_flush, set_aside
from tests.support.mounts import TIMEOUT, run, wait_until
from tests.support.writers import noise

OLD = noise(2 * MIB, 1)
HALF = noise(MIB, 2)

# The worker keeps its copy of the descriptor, so the kernel never says that the file is closed.
FORKS_IN_MID_SAVE = """
import os, sys
with open(sys.argv[1], "wb", buffering=0) as file:
    file.write(b"new")
    if os.fork() == 0:
        sys.stdin.read()
        os._exit(0)
print("ready", flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def left_open(path, mode="wb"):
    """Its close may fail, since the daemon may be gone by then."""
    file = open(path, mode, buffering=0)  # noqa: SIM115
    try:
        yield file
    finally:
        with contextlib.suppress(OSError):
            file.close()


def terminate(mount):
    mount.signal(signal.SIGTERM)
    mount.wait_for_exit()


def kill_and_recover(mount):
    mount.kill()
    mount.mount()
    mount.unmount()


def cut_the_connection(mount):
    if os.geteuid() != 0:
        pytest.skip("umount --force needs root")
    run("umount", "--internal-only", "--force", mount.path, check=False)
    mount.wait_for_exit()


def flush_and_kill(mount):
    mount.flush()
    mount.kill()


each_ending = pytest.mark.parametrize(
    "end", [terminate, kill_and_recover, cut_the_connection, flush_and_kill]
)


@each_ending
@pytest.mark.parametrize("mode", ["wb", "w+b"])
@pytest.mark.parametrize("write", [np.ndarray.tofile, lambda array, file: np.save(file, array)])
def test_an_export_that_closes_a_duplicate_after_each_array(mount, end, mode, write):
    save_and_flush(mount, "model.bin", OLD)
    with left_open(mount.path / "model.bin", mode) as file:
        write(np.frombuffer(HALF, np.uint8), file)
        end(mount)
    assert (mount.disk / "model.bin").read_bytes() == OLD


@each_ending
def test_an_export_by_several_commands_of_a_shell(mount, cleanup, end):
    save_and_flush(mount, "model.bin", OLD)
    script = '{ head -c 100000 /dev/zero; echo ready >&2; read -r _; } > "$0"'
    shell = cleanup.enter_context(
        subprocess.Popen(
            ["sh", "-c", script, mount.path / "model.bin"],
            stdin=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )
    )
    assert shell.stderr.readline() == b"ready\n"
    end(mount)
    shell.communicate(timeout=TIMEOUT)
    assert (mount.disk / "model.bin").read_bytes() == OLD


@each_ending
def test_an_export_that_a_command_is_to_go_on_with(mount, cleanup, end):
    if not Path(f"/proc/self/task/{os.getpid()}/children").exists():
        pytest.skip("this kernel does not list a process's children")
    save_and_flush(mount, "model.bin", OLD)
    with open(mount.path / "model.bin", "wb", buffering=0) as file:
        file.write(npy(1))
        command = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=file)
    cleanup.enter_context(command)
    end(mount)
    command.communicate(timeout=TIMEOUT)
    assert (mount.disk / "model.bin").read_bytes() == OLD


@pytest.mark.parametrize("end", [terminate, kill_and_recover, cut_the_connection])
def test_a_closed_save_counts_though_a_forked_worker_holds_it(mount, start_python, end):
    if "ino:" not in Path("/proc/self/fdinfo/0").read_text():
        pytest.skip("this kernel does not say which file a descriptor is for")
    save_and_flush(mount, "model.bin", OLD)
    start_python(FORKS_IN_MID_SAVE, mount.path / "model.bin")
    end(mount)
    assert (mount.disk / "model.bin").read_bytes() == b"new"


def test_a_program_may_exec_with_its_save_open(mount, start_python):
    save_and_flush(mount, "model.bin", OLD)
    script = """
import os, sys
file = open(sys.argv[1], "wb", buffering=0)
file.write(b"new")
os.execvp("echo", ["echo", "ready"])
"""
    start_python(script, mount.path / "model.bin").wait(TIMEOUT)
    mount.unmount()
    assert (mount.disk / "model.bin").read_bytes() == b"new"


@pytest.mark.parametrize("fsync", ["ram", "disk"])
@pytest.mark.parametrize("by", ["reader", "writer"])
def test_fsync_in_mid_save_displaces_nothing(workspace, fsync, by):
    workspace.mount(f"fsync={fsync}")
    save_and_flush(workspace, "model.bin", OLD)
    path = workspace.path / "model.bin"
    with left_open(path) as writer, left_open(path, "rb") as reader:
        writer.write(HALF)
        os.fsync(reader if by == "reader" else writer)
        kill_and_recover(workspace)
    assert path.read_bytes() == OLD
    assert set_aside(workspace, "held") == ([("model.bin", HALF)] if by == "writer" else [])


@pytest.mark.parametrize("new", [HALF, npy(1)], ids=["unknown format", "complete"])
def test_with_fsync_disk_a_synced_save_is_in_place_when_it_is_closed(workspace, new):
    workspace.mount("fsync=disk")
    save_and_flush(workspace, "model.bin", OLD)
    with open(workspace.path / "model.bin", "wb", buffering=0) as file:
        file.write(new)
        os.fsync(file)
    assert (workspace.disk / "model.bin").read_bytes() == new


def test_a_slow_export_outlives_the_ram_tier_beside_its_predecessor(workspace):
    workspace.mount("flush=1s,keep=0")
    save_and_flush(workspace, "model.bin", OLD)
    with left_open(workspace.path / "model.bin") as file:
        file.write(HALF)
        wait_until(lambda: list(workspace.disk.glob(".tierfs/spill/*.name")), "it is put on disk")
        workspace.flush()
        workspace.kill()
    for tier in workspace.ramdir.rglob("journal"):
        tier.unlink()
    assert "model.bin" in workspace.mount().stderr
    assert (workspace.path / "model.bin").read_bytes() == OLD
    assert set_aside(workspace, "held") == [("model.bin", HALF)]


@pytest.mark.parametrize("end", [terminate, kill_and_recover])
@pytest.mark.parametrize("mode", ["wb", "w+b", "xb"])
def test_all_that_was_written_to_a_log_outlives_the_daemon(mount, end, mode):
    if mode != "xb":
        save_and_flush(mount, "train.log", b"the run before\n")
    lines = [b"step %d\n" % step for step in range(1000)]
    records = [noise(100, seed) for seed in range(100)]
    logs = {"train.log": lines, "progress": lines, "000003.wal": records, "synced.bin": records}
    with contextlib.ExitStack() as stack:
        for name, parts in logs.items():
            file = stack.enter_context(left_open(mount.path / name, mode))
            file.write(parts[0])
            if name == "synced.bin":
                os.fsync(file)
            for part in parts[1:]:
                file.write(part)
        end(mount)
    for name, parts in logs.items():
        assert (mount.disk / name).read_bytes() == b"".join(parts), name


def test_a_hole_that_two_writers_left_displaces_nothing(mount):
    save_and_flush(mount, "model.bin", OLD)
    with open(mount.path / "model.bin", "wb", buffering=0) as first:
        first.write(HALF)
        (mount.path / "model.bin").write_bytes(HALF[:1000])
        first.write(HALF)
    assert "model.bin" in mount.unmount().stderr
    assert (mount.disk / "model.bin").read_bytes() == OLD
