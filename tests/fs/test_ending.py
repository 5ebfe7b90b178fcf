"""Every orderly end flushes, and leaves a plain directory and no RAM tier."""

import contextlib
import select
import signal
import subprocess

import pytest

from tests.support.mounts import BIN, TIMEOUT, is_mounted, run, wait_until
from tests.support.users import require_root
from tests.support.writers import MIB, noise

WEIGHTS = noise(2 * MIB)
STOP_SIGNALS = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT]


@contextlib.contextmanager
def running(*command, **options):
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def mounting(mount, options=""):
    options = f"ram=64M,ramdir={mount.ramdir},{options}"
    return running(BIN / "mount.tierfs", mount.path, "-o", options)


def wait_until_it_serves(mount):
    wait_until(lambda: not run("tierfs", "status", mount.path, check=False).returncode, "it serves")
    mount.watch_daemon()


def save(mount):
    (mount.path / "run").mkdir()
    (mount.path / "run/model").write_bytes(WEIGHTS)
    assert not (mount.disk / "run").exists()


def assert_ended_cleanly(mount):
    assert not is_mounted(mount.path)
    assert (mount.path / "run/model").read_bytes() == WEIGHTS
    assert list(mount.ramdir.iterdir()) == []


def test_tierfs_unmount_returns_only_when_all_is_done(mount):
    save(mount)
    assert mount.unmount().stderr == ""
    assert_ended_cleanly(mount)


def test_it_can_be_started_with_its_standard_streams_closed(workspace):
    words = [BIN / "mount.tierfs", workspace.path, "-o", f"ramdir={workspace.ramdir}"]
    run("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", *words)
    workspace.watch_daemon()
    save(workspace)
    workspace.unmount()
    assert_ended_cleanly(workspace)


@pytest.mark.parametrize("command", ["fusermount3 -u", "fusermount3 -uz", "umount", "umount -l"])
def test_system_unmount_flushes(mount, command):
    if command.startswith("umount"):
        require_root()
    save(mount)
    run(*command.split(), mount.path)
    mount.wait_for_exit()
    assert_ended_cleanly(mount)


def test_lazy_unmount_flushes_at_once_and_again_when_the_last_file_closes(mount):
    require_root()
    save(mount)
    with open(mount.path / "late", "wb", buffering=0) as held:
        held.write(b"before, ")
        run("umount", "-l", mount.path)
        wait_until((mount.disk / "run/model").exists, "the finished save is on disk")
        held.write(b"after")
    mount.wait_for_exit()
    assert_ended_cleanly(mount)
    assert (mount.path / "late").read_bytes() == b"before, after"


@pytest.mark.parametrize("number", STOP_SIGNALS, ids=lambda number: number.name)
def test_signal_flushes_and_unmounts(mount, number):
    save(mount)
    mount.signal(number)
    mount.wait_for_exit()
    assert_ended_cleanly(mount)


def test_a_daemon_under_nohup_ignores_a_hang_up(workspace):
    options = f"foreground,ram=64M,ramdir={workspace.ramdir}"
    words = ["nohup", BIN / "mount.tierfs", workspace.path, "-o", options]
    with running(*words, stdout=subprocess.DEVNULL) as daemon:
        wait_until_it_serves(workspace)
        save(workspace)
        workspace.signal(signal.SIGHUP)
        workspace.unmount(check=False)
        assert "signal" not in daemon.communicate(timeout=TIMEOUT)[1]
    assert_ended_cleanly(workspace)


def test_signal_ends_a_mount_that_is_in_use(mount):
    save(mount)
    with running("sleep", "600", cwd=mount.path):
        mount.signal(signal.SIGTERM)
        mount.wait_for_exit()
        assert_ended_cleanly(mount)


@pytest.mark.parametrize("end", ["Ctrl-C", "unmount"])
def test_foreground_daemon_logs_flushes_and_exits_with_success(workspace, end):
    with mounting(workspace, "foreground") as daemon:
        wait_until_it_serves(workspace)
        assert workspace.pid == daemon.pid
        save(workspace)
        if end == "unmount":
            workspace.unmount()
        else:
            daemon.send_signal(signal.SIGINT)
        assert str(workspace.path) in daemon.communicate(timeout=TIMEOUT)[1]
        assert daemon.returncode == 0
    assert_ended_cleanly(workspace)


@pytest.mark.parametrize("holding", ["a working directory", "an open file"])
def test_busy_unmount_flushes_names_the_holder_and_stays_mounted(mount, holding):
    save(mount)
    with contextlib.ExitStack() as stack:
        if holding == "an open file":
            with open(mount.path / "run/model", "rb") as model:
                holder = stack.enter_context(running("sleep", "600", stdin=model))
        else:
            holder = stack.enter_context(running("sleep", "600", cwd=mount.path / "run"))
        refused = mount.unmount(check=False)
    assert refused.returncode != 0
    assert f"sleep (pid {holder.pid})" in refused.stderr
    assert is_mounted(mount.path)
    assert (mount.disk / "run/model").read_bytes() == WEIGHTS
    mount.unmount()
    assert_ended_cleanly(mount)


def test_a_slow_daemon_does_not_answer_for_the_next_mount_with_its_device(mount, make_mount):
    device, other = mount.path.stat().st_dev, mount.path.with_name("other")
    other.mkdir()
    mount.signal(signal.SIGSTOP)
    run("fusermount3", "-uz", mount.path)
    second = make_mount(other)
    second.mount()
    if other.stat().st_dev != device:
        pytest.skip("the kernel has given the number to another filesystem")
    assert second.status()["mountpoint"] == str(other)


def test_mount_waits_for_the_previous_daemon_to_flush(mount):
    save(mount)
    mount.signal(signal.SIGSTOP)
    run("fusermount3", "-uz", mount.path)
    with mounting(mount) as second:
        try:
            assert select.select([second.stderr], [], [], TIMEOUT)[0]
            assert "waiting for the previous daemon" in second.stderr.readline()
            assert not is_mounted(mount.path)
        finally:
            mount.signal(signal.SIGCONT)
            second.communicate(timeout=TIMEOUT)
            mount.watch_daemon()
    assert second.returncode == 0
    assert (mount.disk / "run/model").read_bytes() == WEIGHTS
    assert (mount.path / "run/model").read_bytes() == WEIGHTS
