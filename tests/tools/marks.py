"""Runs scripts under `tierfs mark`."""

import contextlib
import os
import select
import subprocess

from tests.support.mounts import BIN, TIMEOUT, run

ENVIRONMENT = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}


def on_disk(mount, folder="job"):
    return "".join((mount.disk / folder / name).read_text().strip() for name in "ab")


def mark(folder, script, *path):
    words = ("tierfs", "mark", *path, "--", "sh", "-ec", script)
    return run(*words, cwd=folder, env=ENVIRONMENT, check=False)


@contextlib.contextmanager
def marking(folder, script, *path):
    """Yields once the script has printed a line. Its `read` waits for a line on stdin."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words = [BIN / "tierfs", "mark", *path, "--", "sh", "-ec", script]
    with subprocess.Popen(words, cwd=folder, text=True, **pipes) as command:
        try:
            assert select.select([command.stdout], [], [], TIMEOUT)[0]
            assert command.stdout.readline()
            yield command
        finally:
            command.kill()
