"""Programs see an ordinary directory, and the plain directory is the same after unmounting."""

import ctypes
import errno
import fcntl
import mmap
import os
import shutil
import socket
import stat
import sys

import pytest

from tests.support.mounts import run, wait_until
from tests.support.users import ALICE, require_root
from tests.support.writers import KIB, MIB, assert_unmount_keeps_all, describe, noise, stop

LIBC = ctypes.CDLL(None, use_errno=True)
AT_FDCWD = -100
NOREPLACE, EXCHANGE = 1, 2
KEEP_SIZE, PUNCH_HOLE = 1, 2


def call(function, *arguments):
    if function(*arguments) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def rename2(old, new, flags):
    call(LIBC.renameat2, AT_FDCWD, bytes(old), AT_FDCWD, bytes(new), flags)


def fallocate(file, mode, offset, length):
    call(LIBC.fallocate, file.fileno(), mode, ctypes.c_long(offset), ctypes.c_long(length))


def error_of(function, *arguments):
    with pytest.raises(OSError) as raised:
        function(*arguments)
    return raised.value.errno


def drop_kernel_caches(mount):
    """A remount evicts this mount's unused inodes and their pages, and spares the machine's."""
    require_root()
    run("mount", "--internal-only", "--options-mode=ignore", "-o", "remount", mount.path)


@pytest.fixture(params=["in RAM", "on disk"])
def mount_with(request, workspace):
    """Mounts the workspace with the given files, in either tier. Returns its path."""

    def start(files):
        if request.param == "in RAM":
            workspace.mount()
        for name, content in files.items():
            (workspace.path / name).parent.mkdir(parents=True, exist_ok=True)
            (workspace.path / name).write_bytes(content)
        if request.param == "on disk":
            workspace.mount()
        return workspace.path

    return start


def test_rename_replaces_its_target_unless_told_not_to(workspace, mount_with):
    root = mount_with({"a": b"A", "b": b"B"})
    assert error_of(rename2, root / "a", root / "b", NOREPLACE) == errno.EEXIST
    rename2(root / "a", root / "c", NOREPLACE)
    os.rename(root / "c", root / "b")
    assert os.listdir(root) == ["b"]
    assert (root / "b").read_bytes() == b"A"
    assert_unmount_keeps_all(workspace)


def test_exchange_swaps_files_and_folders(workspace, mount_with):
    root = mount_with({"a": b"A", "b": b"B", "folder/c": b"C"})
    rename2(root / "a", root / "b", EXCHANGE)
    rename2(root / "b", root / "folder", EXCHANGE)
    assert [(root / name).read_bytes() for name in ("a", "folder", "b/c")] == [b"B", b"A", b"C"]
    assert_unmount_keeps_all(workspace)


def test_folder_and_its_child_can_trade_places(workspace, mount_with):
    root = mount_with({"outer/x": b"X", "outer/inner/y": b"Y"})
    os.rename(root / "outer/inner", root / "top")
    os.rename(root / "outer", root / "top/inner")
    os.rename(root / "top", root / "outer")
    assert sorted(describe(root)) == ["outer", "outer/inner", "outer/inner/x", "outer/y"]
    assert_unmount_keeps_all(workspace)


def test_impossible_changes_fail_with_the_usual_errors(workspace, mount_with):
    root = mount_with({"full/file": b"", "other/file": b""})
    assert error_of(os.rmdir, root / "full") == errno.ENOTEMPTY
    assert error_of(os.rename, root / "other", root / "full") == errno.ENOTEMPTY
    assert error_of(os.mkdir, root / "full") == errno.EEXIST
    assert error_of(os.unlink, root / "missing") == errno.ENOENT
    assert error_of(os.mkdir, root / ("n" * 256)) == errno.ENAMETOOLONG
    assert_unmount_keeps_all(workspace)


def test_hard_links_share_saves_and_outlive_the_first_name(workspace, mount_with):
    root = mount_with({"a": b"old"})
    os.link(root / "a", root / "b")
    os.link(root / "a", root / "c")
    (root / "b").write_bytes(b"newer")
    assert (root / "a").read_bytes() == b"newer"
    os.unlink(root / "a")
    assert (root / "c").stat().st_nlink == 2
    assert_unmount_keeps_all(workspace)


def test_save_reaches_a_hard_link_that_was_never_looked_up(workspace):
    root = workspace.path
    (root / "far/away").mkdir(parents=True)
    (root / "model").write_bytes(b"old")
    os.link(root / "model", root / "far/away/twin")
    workspace.mount()
    (root / "model").write_bytes(b"newer")
    stop(workspace)
    assert (root / "far/away/twin").read_bytes() == b"newer"
    assert (root / "far/away/twin").samefile(root / "model")


def test_symlinks_resolve_dangle_and_are_replaced(workspace, mount_with):
    root = mount_with({"step1": b"1", "step2": b"2"})
    (root / "last").symlink_to("step1")
    (root / "dangling").symlink_to("x/" * 2000)
    workspace.flush()
    (root / "next").symlink_to("step2")
    os.rename(root / "next", root / "last")
    (root / "last").write_bytes(b"through the link")
    assert (root / "step2").read_bytes() == b"through the link"
    assert os.readlink(root / "dangling") == "x/" * 2000
    assert_unmount_keeps_all(workspace)


def test_fifo_carries_bytes_across_a_flush(mount):
    os.mkfifo(mount.path / "fifo")
    with open(mount.path / "fifo", "r+b", buffering=0) as fifo:
        fifo.write(b"ping")
        mount.flush()
        assert fifo.read(4) == b"ping"
    assert (mount.disk / "fifo").is_fifo()
    assert_unmount_keeps_all(mount)


def test_socket_accepts_connections_across_a_flush(mount, monkeypatch):
    with (
        monkeypatch.context() as patch,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as server,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as client,
    ):
        patch.chdir(mount.path)  # A socket's path must be short.
        server.bind("socket")
        mount.flush()
        client.sendto(b"ping", "socket")
        assert server.recv(4) == b"ping"
    assert (mount.disk / "socket").is_socket()
    assert_unmount_keeps_all(mount)


@pytest.mark.parametrize("name", ["folder", "folder/file"])
def test_xattrs_are_set_listed_and_removed(workspace, mount_with, name):
    path = mount_with({"folder/file": b"data"}) / name
    os.setxattr(path, "user.binary", b"\0\xff")
    os.setxattr(path, "user.empty", b"")
    os.setxattr(path, "user.gone", b"1")
    os.removexattr(path, "user.gone")
    assert error_of(os.setxattr, path, "user.empty", b"", os.XATTR_CREATE) == errno.EEXIST
    assert error_of(os.setxattr, path, "user.gone", b"", os.XATTR_REPLACE) == errno.ENODATA
    assert error_of(os.getxattr, path, "user.gone") == errno.ENODATA
    assert describe(workspace.path)[name].xattrs == {"user.binary": b"\0\xff", "user.empty": b""}
    assert_unmount_keeps_all(workspace)


def test_save_keeps_the_mode_owner_and_xattrs_on_disk(workspace):
    require_root()
    model = workspace.path / "model"
    model.write_bytes(b"old")
    model.chmod(0o640)
    os.chown(model, ALICE, ALICE)
    os.setxattr(model, "user.note", b"best")
    workspace.mount()
    model.write_bytes(b"newer")
    stop(workspace)
    entry = describe(workspace.path)["model"]
    assert (stat.S_IMODE(entry.mode), entry.owner) == (0o640, (ALICE, ALICE))
    assert entry.xattrs == {"user.note": b"best"}
    assert model.read_bytes() == b"newer"


def test_fallocate_extends_reserves_and_punches(workspace, mount_with):
    data = noise(64 * KIB)
    path = mount_with({"file": data}) / "file"
    with open(path, "r+b", buffering=0) as file:
        fallocate(file, 0, 0, 128 * KIB)
        fallocate(file, KEEP_SIZE, 0, MIB)
        fallocate(file, KEEP_SIZE | PUNCH_HOLE, 100, 10_000)
    assert path.read_bytes() == data[:100] + bytes(10_000) + data[10_100:] + bytes(64 * KIB)
    assert_unmount_keeps_all(workspace)


def test_truncating_and_growing_again_leaves_zeros(workspace, mount_with):
    data = noise(MIB)
    path = mount_with({"file": data}) / "file"
    os.truncate(path, 1000)
    os.truncate(path, MIB)
    assert path.read_bytes() == data[:1000] + bytes(MIB - 1000)
    assert_unmount_keeps_all(workspace)


def test_copy_file_range_copies_between_offsets(workspace, mount_with):
    data = noise(3 * MIB)
    root = mount_with({"source": data})
    with open(root / "source", "rb") as source, open(root / "copy", "wb") as copy:
        done = 0
        while count := os.copy_file_range(source.fileno(), copy.fileno(), 4 * MIB, 7 + done, done):
            done += count
    assert (root / "copy").read_bytes() == data[7:]
    assert_unmount_keeps_all(workspace)


def test_sparse_file_shows_its_holes_and_keeps_them_on_disk(mount):
    def check_holes():
        with open(mount.path / "sparse", "rb", buffering=0) as file:
            hole = file.seek(0, os.SEEK_HOLE)
            assert 4 <= hole <= 4 * MIB
            assert 28 * MIB <= file.seek(hole, os.SEEK_DATA) <= 32 * MIB
            assert error_of(file.seek, 33 * MIB, os.SEEK_DATA) == errno.ENXIO
            assert os.fstat(file.fileno()).st_blocks * 512 <= 8 * MIB

    with open(mount.path / "sparse", "wb") as file:
        file.write(b"head")
        file.seek(32 * MIB)
        file.write(b"tail")
    check_holes()
    assert_unmount_keeps_all(mount)
    check_holes()


def test_big_folder_lists_each_name_once_while_it_is_emptied(workspace, mount_with):
    names = [f"{i:04}-{'x' * (i % 100)}" for i in range(1500)]
    root = mount_with({f"faces/{name}": b"" for name in names})
    listed = []
    with os.scandir(root / "faces") as entries:
        for entry in entries:
            assert entry.is_file()
            assert entry.inode() == entry.stat().st_ino
            listed.append(entry.name)
            if entry.name != names[0]:
                os.unlink(entry)
    assert sorted(listed) == names
    assert os.listdir(root / "faces") == names[:1]
    assert_unmount_keeps_all(workspace)


def test_names_may_hold_any_byte(workspace, mount_with):
    raw = [b"n" + bytes([byte]) for byte in range(1, 256) if byte != ord("/")] + [b"\xff" * 255]
    root = mount_with({os.fsdecode(name): name for name in raw})
    assert sorted(os.listdir(bytes(root))) == sorted(raw)
    assert all((root / os.fsdecode(name)).read_bytes() == name for name in raw)
    assert_unmount_keeps_all(workspace)


def test_shared_map_writes_after_its_descriptor_closes_and_across_a_flush(workspace, mount_with):
    path = mount_with({"file": bytes(MIB)}) / "file"
    with open(path, "r+b") as file:
        mapped = mmap.mmap(file.fileno(), 0)
    with mapped:
        mapped[:5] = b"first"
        mapped.flush()
        workspace.flush()
        mapped[-4:] = b"last"
    assert path.read_bytes() == b"first" + bytes(MIB - 9) + b"last"
    assert_unmount_keeps_all(workspace)


def test_new_save_can_be_written_through_a_shared_map(mount):
    with open(mount.path / "file", "w+b", buffering=0) as file:
        file.write(b"a" * 8192)
        with mmap.mmap(file.fileno(), 0) as mapped:
            mapped[4096:] = b"b" * 4096
    assert (mount.path / "file").read_bytes() == b"a" * 4096 + b"b" * 4096
    assert_unmount_keeps_all(mount)


def test_private_map_never_changes_the_file(workspace, mount_with):
    path = mount_with({"file": b"original"}) / "file"
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as mapped:
        mapped[:4] = b"COPY"
        assert mapped[:] == b"COPYinal"
    assert path.read_bytes() == b"original"
    assert_unmount_keeps_all(workspace)


def test_open_and_mapped_readers_see_a_rewrite(workspace, mount_with):
    path = mount_with({"file": b"a" * 8192}) / "file"
    with open(path, "rb", 0) as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped:
        assert file.read(1) == mapped[:1] == b"a"
        path.write_bytes(b"b" * 8192)
        assert file.read(1) == mapped[:1] == b"b"
    assert_unmount_keeps_all(workspace)


def test_flock_holds_across_a_save_and_a_flush(mount):
    path = mount.path / "file"
    path.write_bytes(b"old")
    with open(path, "rb") as holder:
        fcntl.flock(holder, fcntl.LOCK_EX)
        path.write_bytes(b"newer")
        mount.flush()
        with open(path, "rb") as rival:
            assert error_of(fcntl.flock, rival, fcntl.LOCK_SH | fcntl.LOCK_NB) == errno.EAGAIN
            fcntl.flock(holder, fcntl.LOCK_UN)
            fcntl.flock(rival, fcntl.LOCK_SH | fcntl.LOCK_NB)


def test_byte_lock_keeps_other_processes_from_its_range_only(mount):
    def can_lock(offset):
        script = (
            "import fcntl, sys;"
            f"fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, {offset})"
        )
        return run(sys.executable, "-c", script, mount.path / "file", check=False).returncode == 0

    (mount.path / "file").write_bytes(bytes(100))
    with open(mount.path / "file", "r+b") as holder:
        fcntl.lockf(holder, fcntl.LOCK_EX, 10, 20)
        mount.flush()
        assert (can_lock(25), can_lock(30)) == (False, True)
    assert can_lock(25)


def test_unlinked_file_stays_usable_across_a_flush(workspace, mount_with):
    data = noise(MIB)
    path = mount_with({"file": data}) / "file"
    with open(path, "r+b", buffering=0) as file:
        path.unlink()
        workspace.flush()
        assert os.listdir(workspace.disk) == [".tierfs"]
        file.write(b"edit")
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        assert os.pread(file.fileno(), MIB, 0) == b"edit" + data[4:]
        assert os.fstat(file.fileno()).st_nlink == 0
    assert_unmount_keeps_all(workspace)


def test_reader_keeps_a_file_that_is_renamed_over_and_flushed(workspace, mount_with):
    root = mount_with({"model": noise(MIB, 1)})
    with open(root / "model", "rb") as reader:
        (root / "tmp").write_bytes(noise(MIB, 2))
        os.rename(root / "tmp", root / "model")
        workspace.flush()
        assert reader.read() == noise(MIB, 1)
    assert (workspace.disk / "model").read_bytes() == noise(MIB, 2)


def test_inode_numbers_survive_saves_flushes_and_dropped_caches(workspace, mount_with):
    root = mount_with({"folder/saved": b"old", "folder/idle": b"idle"})
    paths = [root / "folder", root / "folder/saved", root / "folder/idle"]
    numbers = [path.stat().st_ino for path in paths]
    assert len(set(numbers)) == len(paths)
    for step in (lambda: paths[1].write_bytes(b"newer"), workspace.flush):
        step()
        drop_kernel_caches(workspace)
        assert [path.stat().st_ino for path in paths] == numbers


@pytest.mark.parametrize("time", ["st_mtime_ns", "st_ctime_ns"])
def test_flush_moves_no_times(mount, time):
    (mount.path / "folder").mkdir()
    paths = [mount.path / name for name in ("folder", "folder/now", "folder/dated")]
    for path in paths[1:]:
        path.write_bytes(b"data")
    os.utime(paths[2], ns=(10**18 + 1, 10**18 + 2))

    def times():
        drop_kernel_caches(mount)
        return [getattr(path.stat(), time) for path in [mount.path, *paths]]

    before = times()
    mount.flush()
    assert times() == before
    assert (mount.disk / "folder/dated").stat().st_mtime_ns == 10**18 + 2
    assert_unmount_keeps_all(mount)


def test_save_moves_the_files_time_and_a_new_name_its_folders(workspace, mount_with):
    root = mount_with({"folder/file": b"old"})
    for name in ("folder/file", "folder"):
        os.utime(root / name, (1, 1))
    (root / "folder/file").write_bytes(b"new")
    assert (root / "folder/file").stat().st_mtime > 1
    assert (root / "folder").stat().st_mtime == 1
    (root / "folder/other").touch()
    assert (root / "folder").stat().st_mtime > 1
    assert_unmount_keeps_all(workspace)


def test_df_shows_the_disks_free_space_less_what_is_pending(mount):
    def pending():
        return shutil.disk_usage(mount.disk).free - shutil.disk_usage(mount.path).free

    assert shutil.disk_usage(mount.path).total == shutil.disk_usage(mount.disk).total
    (mount.path / "model").write_bytes(noise(8 * MIB))
    # Others may write to the disk between the two readings.
    wait_until(lambda: pending() == 8 * MIB, "df counts the save")
    mount.flush()
    wait_until(lambda: pending() == 0, "df agrees with the disk")


def test_tierfs_folder_is_invisible_and_cannot_be_displaced(mount):
    hidden = mount.path / ".tierfs"
    assert (mount.disk / ".tierfs").is_dir()
    assert os.listdir(mount.path) == []
    assert error_of(os.stat, hidden) == errno.ENOENT
    (mount.path / "folder/.tierfs").mkdir(parents=True)  # Only the top one is special.
    for attempt in (hidden.mkdir, hidden.touch, lambda: (mount.path / "folder").rename(hidden)):
        assert error_of(attempt) in (errno.EPERM, errno.EACCES)
    assert_unmount_keeps_all(mount)


@pytest.mark.parametrize("size", [3000, 100 * KIB, 5 * MIB])
def test_recycled_slots_never_show_old_bytes(mount, size):
    gap_makers = {
        "seek": lambda file: os.pwrite(file.fileno(), b"\0", size - 1),
        "truncate": lambda file: file.truncate(size),
        "fallocate": lambda file: fallocate(file, 0, 0, size),
    }
    for name, make_gap in gap_makers.items():
        for _ in range(3):
            (mount.path / name).write_bytes(b"\xee" * size)
        with open(mount.path / name, "wb", buffering=0) as file:
            file.write(b"new")
            make_gap(file)
        assert (mount.path / name).read_bytes() == b"new" + bytes(size - 3)
    assert_unmount_keeps_all(mount)
