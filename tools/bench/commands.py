"""Child processes with deadlines. A hung FUSE mount stops them, and not the driver."""

import os
import select
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

Word = str | int | Path

TIMEOUT = 180.0


class BenchError(Exception):
    """A measurement could not be made, or would not mean what it claims."""


def exits_within(pidfd: int, seconds: float) -> bool:
    # Popen.wait(timeout) polls with sleeps of up to 50 ms, which is longer than a mount takes.
    return bool(select.select([pidfd], [], [], seconds)[0])


class Child:
    """A running command, killed on leaving the `with` block."""

    def __init__(self, *words: Word) -> None:
        argv = [str(word) for word in words]
        self._command = shlex.join(argv)
        # Not pipes: a daemon that inherited one would hold it open after its parent has exited.
        self._stdout = tempfile.TemporaryFile()  # noqa: SIM115
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        # Out of reach of the terminal's Ctrl-C, so that things are taken down in order.
        self._process = subprocess.Popen(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=self._stdout,
            stderr=self._stderr,
            start_new_session=True,
        )
        self._pidfd = os.pidfd_open(self._process.pid)

    def __enter__(self) -> "Child":
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        # A process inside a request to a hung FUSE daemon outlives even SIGKILL.
        exits_within(self._pidfd, 5)
        self._process.poll()
        os.close(self._pidfd)
        self._stdout.close()
        self._stderr.close()

    def running(self) -> bool:
        return self._process.poll() is None

    def finish(self, timeout: float = TIMEOUT) -> str:
        """Waits for a successful exit and returns the standard output."""
        if not exits_within(self._pidfd, timeout):
            raise BenchError(f"`{self._command}` did not finish in {timeout:g} s")
        if status := self._process.wait():
            self._stderr.seek(0)
            complaint = self._stderr.read().decode(errors="replace").strip()
            raise BenchError(f"`{self._command}` exited with status {status}: {complaint}")
        self._stdout.seek(0)
        return self._stdout.read().decode(errors="replace")

    def wait_until(self, condition: Callable[[], bool], event: str) -> None:
        """Waits for something that this command should bring about while it runs."""
        deadline = time.monotonic() + 30
        while not condition():
            if not self.running():
                self.finish()
                raise BenchError(f"`{self._command}` ended before {event}")
            if time.monotonic() > deadline:
                raise BenchError(f"`{self._command}` ran for 30 s before {event}")
            time.sleep(0.001)


def run(*words: Word, timeout: float = TIMEOUT) -> str:
    with Child(*words) as child:
        return child.finish(timeout)


def timed(*words: Word) -> float:
    start = time.perf_counter()
    run(*words)
    return time.perf_counter() - start
