"""One machine at a time has a network directory. Each bindfs mount of it stands for a machine."""

import os
import socket

import pytest

from tests.fs.filesystems import contents, put
from tests.safety.test_damaged_records import assert_refused_if_newer
from tests.support.mounts import BIN, run, wait_until
from tests.support.writers import stop

LOCAL_LOCKS, SERVER_LOCKS = (), ("--multithreaded", "--enable-lock-forwarding")


@pytest.fixture
def server(tmp_path):
    put(tmp_path / "server", {"work/model": b"1"})
    return tmp_path / "server"


def visit(disks, folder, host=None, rebooted=False):
    """Mounts and unmounts from a machine that cannot see this one's RAM tiers."""
    script = 'mount -t tmpfs none "$1"; '
    if host:
        script += f"echo {host} >/proc/sys/kernel/hostname; "
    if rebooted:
        script += 'echo new >"$1/id"; mount --bind "$1/id" /proc/sys/kernel/random/boot_id; '
    script += 'exec "$2" run "$3" -o "ram=64M,ramdir=$1" -- true'
    words = (script, "sh", disks.ramdir, BIN / "tierfs", folder)
    return run("unshare", "--mount", "--uts", "sh", "-ec", *words, check=False)


def assert_refused(done, holder):
    assert done.returncode != 0
    assert f"in use by process {holder.pid} on {socket.gethostname()}" in done.stderr


@pytest.mark.parametrize("locks", [LOCAL_LOCKS, SERVER_LOCKS], ids=["local", "server"])
def test_a_second_machine_is_refused_until_the_first_has_unmounted(disks, server, locks):
    first = disks.workspace(disks.view(server, *locks) / "work")
    second = disks.view(server, *locks) / "work"
    first.mount()
    put(first.path, {"model": b"2"})
    for host in None, "other":
        done = visit(disks, second, host)
        assert_refused(done, first)
        assert ("remove .tierfs/holder" in done.stderr) == (locks == LOCAL_LOCKS)
    assert_refused(run("tierfs", "restore", second / "model", check=False), first)
    first.unmount()
    assert visit(disks, second, "other").returncode == 0
    assert contents(server / "work") == {"model": b"2"}


def test_a_lock_that_reaches_the_server_keeps_out_a_clone_of_the_machine(disks, server):
    first = disks.workspace(disks.view(server, *SERVER_LOCKS) / "work")
    first.mount()
    assert_refused(visit(disks, disks.view(server, *SERVER_LOCKS) / "work", rebooted=True), first)


def test_the_server_and_a_client_keep_each_other_out(disks, server):
    places = [disks.bind(server) / "work", disks.view(server) / "work"]
    for here, there in places, reversed(places):
        first = disks.workspace(here)
        first.mount()
        assert_refused(visit(disks, there, "other"), first)
        stop(first)


def test_a_dead_daemons_saves_hold_the_directory_for_its_machine(disks, server):
    first = disks.workspace(disks.view(server, *SERVER_LOCKS) / "work")
    second = disks.view(server, *SERVER_LOCKS) / "work"
    first.mount()
    put(first.path, {"model": b"2"})
    first.close()
    assert_refused(visit(disks, second, "other"), first)
    again = disks.workspace(disks.view(server) / "work")  # It has mounted the share anew.
    again.mount()
    stop(again)
    assert contents(server / "work") == {"model": b"2"}
    assert visit(disks, second, "other").returncode == 0


@pytest.mark.parametrize("fate", ["rebooted", "gone"])
def test_a_machine_that_died_does_not_hold_it_for_ever(disks, server, fate):
    first = disks.workspace(disks.view(server) / "work")
    second = disks.view(server) / "work"
    first.mount()
    first.close()
    if fate == "gone":
        assert_refused(visit(disks, second, "other", rebooted=True), first)
        (second / ".tierfs/holder").unlink()
    assert visit(disks, second, "other" if fate == "gone" else None, rebooted=True).returncode == 0


def test_a_mirror_that_another_machine_has_mounted_is_left_alone(disks, server, tmp_path):
    (server / "mirror").mkdir()
    owner = disks.workspace(tmp_path / "work")
    owner.mount(f"mirror={disks.view(server) / 'mirror'}")
    put(owner.path, {"model": b"1"})
    owner.flush()
    guest = disks.workspace(disks.view(server) / "mirror")
    guest.mount()
    put(owner.path, {"model": b"2"})
    assert f"in use by process {guest.pid}" in owner.flush(check=False).stderr
    assert contents(server / "mirror") == {"model": b"1"}
    stop(guest)
    owner.flush()
    assert contents(server / "mirror") == {"model": b"2"}


def test_a_newer_holders_record_is_refused(disks, server):
    first = disks.workspace(server / "work")
    first.mount()
    first.close()
    assert_refused_if_newer(first, server / "work/.tierfs/holder")


@pytest.mark.parametrize("left", ["a record", "an empty record"])
def test_its_own_machine_gets_it_back_though_the_ram_tier_is_gone(disks, server, left):
    first = disks.workspace(disks.view(server) / "work")
    second = disks.view(server) / "work"
    first.mount()
    first.close()
    wait_until(lambda: not os.path.exists(f"/proc/{first.pid}"), "the daemon is reaped")
    if left == "an empty record":
        (second / ".tierfs/holder").write_bytes(b"")
        assert "another machine" in visit(disks, second).stderr
        os.utime(second / ".tierfs/holder", (0, 0))
    assert visit(disks, second).returncode == 0
