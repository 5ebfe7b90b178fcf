"""What a mark that fails holds back, and until when."""

import os
import signal
import sys

import pytest

from tests.safety.files import held_back
from tests.support.mounts import TIMEOUT, run, wait_until
from tests.tools.marks import mark, marking, on_disk


@pytest.mark.parametrize("path", [(), (".",)], ids=["process", "folder"])
@pytest.mark.parametrize(("end", "status"), [("exit 7", 7), ("kill -KILL $$", 137)])
def test_a_failed_command_is_held_back_until_a_save_replaces_it(mount, job, path, end, status):
    done = mark(job, f"echo 2 > a; {end}", *path)
    assert done.returncode == status
    assert "held back" in done.stderr
    mount.flush()
    assert (on_disk(mount), held_back(mount)) == ("11", ["job/a"])

    assert mark(job, "echo 3 > a; echo 3 > b", *path).returncode == 0
    mount.flush()
    assert (on_disk(mount), held_back(mount)) == ("33", [])


KILLED_RANK = """
import os, sys
os.write(os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_TRUNC), bytes([1]) * (1 << 20))
os.kill(os.getpid(), 9)
"""


def die_writing(mount, path):
    assert run(sys.executable, "-c", KILLED_RANK, mount.path / path, check=False).returncode == -9
    wait_until(lambda: path in held_back(mount), "its death is noticed")


def let_it_fail(mount, command, kills_mount):
    if kills_mount:
        mount.kill()
    command.communicate("\n", TIMEOUT)
    if kills_mount:
        mount.mount()


@pytest.mark.parametrize("fragment", ["b", "removed.tmp"])
@pytest.mark.parametrize("end", ["fail", "kill_mount", "kill_daemon_and_marker"])
def test_a_mark_that_fails_after_one_writer_died_holds_back_the_others(mount, job, fragment, end):
    with marking(job, "echo; read line; exit 1", ".") as command:
        (job / "a").write_text("2\n")
        die_writing(mount, f"job/{fragment}")
        (job / "removed.tmp").unlink(missing_ok=True)
        if end == "kill_daemon_and_marker":
            mount.signal(signal.SIGSTOP)
            command.kill()
            command.wait(TIMEOUT)
            mount.restart()
        else:
            let_it_fail(mount, command, kills_mount=end == "kill_mount")
    mount.flush(check=False)
    assert on_disk(mount) == "11"
    assert "job/a" in held_back(mount)


@pytest.mark.parametrize("folder", ["job", "other"])
@pytest.mark.parametrize("has_died", [True, False])
def test_what_a_failed_mark_removed_stays_until_the_next_whole_save(mount, job, folder, has_died):
    with marking(mount.path, "echo; read line; exit 1", ".") as command:
        (job / "new").write_text("2\n")
        if has_died:
            die_writing(mount, "job/fragment")
        (mount.path / folder / "a").unlink()
        command.communicate("\n", TIMEOUT)
    mount.flush(check=False)
    assert on_disk(mount, folder) == "11"
    assert not (mount.disk / "job/new").exists()

    again = "echo 3 > new; head -c 1M /dev/zero | tr '\\0' 3 > fragment"
    assert mark(job, again, ".").returncode == 0
    mount.flush()
    assert held_back(mount) == []
    assert not (mount.disk / folder / "a").exists()


@pytest.mark.parametrize("kills_mount", [False, True])
def test_a_link_that_is_moved_after_a_writer_died_fails_with_the_mark(mount, job, kills_mount):
    (job / "latest").symlink_to("a")
    mount.flush()
    with marking(job, "echo; read line; exit 1", ".") as command:
        die_writing(mount, "job/new")
        run("ln", "-sfn", "new", job / "latest")
        let_it_fail(mount, command, kills_mount)
    mount.flush(check=False)
    assert os.readlink(mount.disk / "job/latest") == "a"


def test_a_small_save_takes_a_name_that_a_failed_mark_removed(mount, job):
    assert mark(job, "rm a; head -c 1M /dev/urandom > new; exit 1", ".").returncode == 1
    assert mark(job, "echo 2 > a", ".").returncode == 0
    mount.flush()
    assert (on_disk(mount), held_back(mount)) == ("21", ["job/new"])


def test_a_fragment_does_not_take_a_name_that_a_failed_mark_removed(mount, job):
    model = job / "model.pt"
    model.write_bytes(bytes([1]) * (1 << 20))
    mount.flush()
    assert mark(job, "rm model.pt; exit 1", ".").returncode == 1
    model.write_bytes(b"")
    mount.flush(check=False)
    model.unlink()
    mount.flush(check=False)
    assert (mount.disk / "job/model.pt").stat().st_size == 1 << 20


def test_a_failed_mark_does_not_take_the_bytes_of_an_earlier_save(mount, job):
    assert mark(job, "echo 2 > a; echo 2 > b", ".").returncode == 0
    assert mark(job, "chmod 600 a; exit 1", ".").returncode == 1
    mount.flush()
    assert (on_disk(mount), held_back(mount)) == ("22", [])


def test_killing_the_marker_abandons_the_save_though_its_command_lives(mount, job):
    with marking(job, "echo 2 > a; echo; read line") as command:
        command.kill()
        command.wait(TIMEOUT)
        mount.flush()
        assert (on_disk(mount), held_back(mount)) == ("11", ["job/a"])


def test_an_unmount_abandons_the_save(mount, job):
    with marking("/", f"echo 2 > {job}/a; echo; read line") as command:
        mount.unmount(check=False)
        command.communicate("\n", TIMEOUT)
    assert on_disk(mount) == "11"
