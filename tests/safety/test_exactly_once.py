"""Wherever in an operation the daemon dies, the result is that of a plain folder."""

import contextlib
import ctypes
import itertools
import mmap
import os
import signal

import pytest

from tests.safety.preload import environment_with
from tests.support.mounts import TIMEOUT, has_exited, is_mounted, run
from tests.support.tiers import assert_same, exchange
from tests.support.writers import KIB, assert_unmount_keeps_all, describe, noise

OLD, NEW = noise(70 * KIB, 1), noise(600 * KIB, 2)


@pytest.fixture(scope="module")
def dying(tmp_path_factory):
    return environment_with("die_at_call.cc", tmp_path_factory.mktemp("preload"))


@pytest.fixture
def countdown(workspace, dying, tmp_path):
    """The workspace is mounted, and its daemon dies when this has been counted down to 0."""
    (tmp_path / "countdown").write_bytes(bytes(4))
    (tmp_path / "rules.toml").write_text('[[rule]]\nmatch = "/disk/"\ntier = "disk"\n')
    environment = dying | {"COUNTDOWN": str(tmp_path / "countdown")}
    workspace.mount(f"config={tmp_path}/rules.toml", env=environment)
    with open(tmp_path / "countdown", "r+b") as file:
        return ctypes.c_int.from_buffer(mmap.mmap(file.fileno(), 0))


def write(path, flags, *pieces):
    with open(os.open(path, flags, 0o644), "wb", buffering=0) as file:
        for piece in pieces:
            assert file.write(piece) == len(piece)


def truncate_under_a_writer(root):
    with open(root / "a", "wb", buffering=0) as file:
        file.write(NEW)
        os.truncate(root / "a", 50_000)


def use_after_removal(root):
    with open(root / "a", "r+b", buffering=0) as file:
        (root / "a").unlink()
        file.write(b"new")
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), len(NEW), 0) == b"new" + OLD[3:]


def move_after_a_change(root):
    (root / "a").chmod(0o600)
    (root / "a").rename(root / "folder" / "a")


OPERATIONS = {
    "create": lambda root: write(root / "c", os.O_WRONLY | os.O_CREAT | os.O_EXCL, b"new"),
    "save": lambda root: write(root / "a", os.O_WRONLY | os.O_TRUNC, NEW, NEW[:9000], NEW[:99]),
    "append": lambda root: write(root / "a", os.O_WRONLY | os.O_APPEND, b"one", b"two"),
    "mkdir": lambda root: (root / "c").mkdir(),
    "symlink": lambda root: (root / "c").symlink_to("a"),
    "link": lambda root: os.link(root / "a", root / "folder" / "c"),
    "unlink": lambda root: (root / "a").unlink(),
    "rmdir": lambda root: (root / "folder").rmdir(),
    "rename": lambda root: (root / "a").rename(root / "b"),
    "xattr": lambda root: os.setxattr(root / "a", "user.note", b"new", os.XATTR_CREATE),
    "truncate": truncate_under_a_writer,
    "removed": use_after_removal,
    "move": move_after_a_change,
}
# On the disk tier it is a whole flush, which has a test of its own.
IN_RAM_ONLY = {"exchange": lambda root: exchange(root / "a", root / "b")}
CASES = [*itertools.product(("auto", "disk"), OPERATIONS), *(("auto", n) for n in IN_RAM_ONLY)]


def prepare(root):
    (root / "folder").mkdir(parents=True)
    (root / "a").write_bytes(OLD)
    (root / "b").write_bytes(b"other")
    return root


def at_every_point(mount, countdown, make_action, stride=1):
    """Yields after each kill, with its action done."""
    for point in itertools.count(1, stride):
        action = make_action(point)
        restarts = mount.watch_daemon()["restarts"]
        countdown.value = point
        action()
        os.statvfs(mount.path)  # It follows the last RELEASE.
        has_died, countdown.value = countdown.value <= 0, 0
        if not has_died:
            assert point > 2, "the library has seen no call"
            return
        assert has_exited(mount.processes[0], TIMEOUT)
        assert mount.watch_daemon()["restarts"] == restarts + 1
        yield point


@pytest.mark.parametrize(("tier", "name"), CASES)
def test_an_operation_takes_effect_once(workspace, countdown, tmp_path, tier, name):
    operation, plain = (OPERATIONS | IN_RAM_ONLY)[name], prepare(tmp_path / "plain")
    operation(plain)

    def make_action(point):
        root = prepare(workspace.path / tier / str(point))
        return lambda: operation(root)

    for point in at_every_point(workspace, countdown, make_action):
        seen = describe(workspace.path / tier / str(point), times=False)
        assert_same(describe(plain, times=False), seen)
    assert_unmount_keeps_all(workspace)


def test_a_synced_append_is_not_repeated_once_it_is_on_disk(workspace, countdown):
    def make_action(point):
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_DSYNC
        return lambda: write(workspace.path / f"{point}.log", flags, b"line\n")

    for point in at_every_point(workspace, countdown, make_action):
        assert (workspace.disk / f"{point}.log").read_bytes() == b"line\n"
    assert_unmount_keeps_all(workspace)


def test_a_flush_ends_whole_and_leaves_removed_files_open(workspace, countdown, cleanup):
    run("tierfs", "set", workspace.path, "keep=0")
    removed = {}

    def make_action(point):
        root = prepare(workspace.path / str(point))
        workspace.flush()
        removed[point] = cleanup.enter_context(open(root / "a", "rb", buffering=0))  # noqa: SIM115
        (root / "a").unlink()
        (root / "b").write_bytes(NEW)
        return workspace.flush

    for point in at_every_point(workspace, countdown, make_action, 3):
        assert_same(describe(workspace.path / str(point)), describe(workspace.disk / str(point)))
        assert removed[point].read() == OLD
        assert workspace.status()["errors"] == []


@pytest.mark.parametrize("end", ["signal", "unmount"])
def test_an_orderly_end_still_flushes(workspace, countdown, dying, tmp_path, end):
    for point in itertools.count(1, 7):
        (workspace.path / "model").write_text(str(point))
        log = os.open(workspace.path / "train.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.write(log, b"step %d\n" % point)
        if end == "unmount":
            os.close(log)
        countdown.value = point
        if end == "signal":
            os.kill(workspace.status()["keeper_pid"], signal.SIGTERM)
        else:
            run("fusermount3", "-u", workspace.path)
        workspace.wait_for_exit()
        if end == "signal":
            with contextlib.suppress(OSError):
                os.close(log)
        assert not is_mounted(workspace.path) and os.listdir(workspace.ramdir) == []
        assert (workspace.path / "model").read_text() == str(point)
        assert (workspace.path / "train.log").read_text() == f"step {point}\n"
        if countdown.value > 0:
            break
        workspace.mount(env=dying | {"COUNTDOWN": str(tmp_path / "countdown")})
    assert point > 10
