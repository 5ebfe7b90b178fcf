"""A flush uses io_uring, and does the same job where that is refused, as it is in Docker."""

import ctypes
import errno
import os
import random
import struct

import pytest

from tests.support.mounts import run

IO_URING_SETUP = 425  # On every architecture.
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
SECCOMP_MODE_FILTER = 2
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
ALLOW, FAIL_WITH = 0x7FFF0000, 0x00050000


def refuse_io_uring():
    steps = [
        (LOAD_WORD, 0, 0, 0),
        (JUMP_IF_EQUAL, 0, 1, IO_URING_SETUP),
        (RETURN, 0, 0, FAIL_WITH | errno.EPERM),
        (RETURN, 0, 0, ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    libc = ctypes.CDLL(None)
    assert libc.prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    assert libc.prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0) == 0


def bytes_given_to_write_calls(pid):
    with open(f"/proc/{pid}/io") as counters:
        return int(dict(line.split(": ") for line in counters)["wchar"])


def has_io_uring():
    """With no entries the call fails either way, but not for lack of permission."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.syscall(IO_URING_SETUP, 0, ctypes.create_string_buffer(120))
    return ctypes.get_errno() == errno.EINVAL


@pytest.mark.parametrize("refused", [False, True])
def test_a_large_sparse_file_with_an_odd_size_is_flushed_whole(workspace, refused):
    if refused and os.geteuid() != 0:
        pytest.skip("under a seccomp filter, only root can mount")
    if not refused and not has_io_uring():
        pytest.skip("io_uring is not available")
    options = f"ramdir={workspace.ramdir}"
    before_exec = refuse_io_uring if refused else None
    run("mount.tierfs", workspace.path, "-o", options, preexec_fn=before_exec)
    workspace.watch_daemon()
    part = random.Random(1).randbytes(5_000_001)
    with open(workspace.path / "model", "wb") as model:
        model.write(part)
        model.seek(20_000_003)
        model.write(part)

    before = bytes_given_to_write_calls(workspace.pid)
    workspace.flush()
    used_plain_writes = bytes_given_to_write_calls(workspace.pid) - before > len(part)
    assert (workspace.disk / "model").read_bytes() == part.ljust(20_000_003, b"\0") + part
    assert used_plain_writes == refused
