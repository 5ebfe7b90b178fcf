"""A program may close a file the instant that its read is answered."""

import os


def test_closing_right_after_a_read_does_not_harm_the_daemon(workspace, cleanup):
    # On one core, the answer to a read often hands the core to the reader at once.
    cores = os.sched_getaffinity(0)
    cleanup.callback(os.sched_setaffinity, 0, cores)
    os.sched_setaffinity(0, [min(cores)])
    workspace.mount()
    for index in range(3000):
        path = workspace.path / f"file-{index}"
        path.write_bytes(b"%d" % index)
        file = os.open(path, os.O_RDONLY)
        data = os.read(file, 100)
        os.close(file)
        assert data == b"%d" % index
        if index % 20:
            path.unlink()
    workspace.unmount()
    assert len(list(workspace.path.glob("file-*"))) == 150
