"""Real mounts for tests. Nothing here waits without a time limit."""

import contextlib
import json
import os
import select
import signal
import subprocess
import time
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("TIERFS_BIN", CHECKOUT / "build" / "bin"))
TIMEOUT = 60


def run(*command, check=True, **options):
    """Runs a program, taking ours from the build, and captures its output as text."""
    words = [str(word) for word in command]
    if words[0] in ("tierfs", "mount.tierfs"):
        words[0] = str(BIN / words[0])
    options.setdefault("timeout", TIMEOUT)
    done = subprocess.run(words, capture_output=True, text=True, errors="replace", **options)
    assert not check or done.returncode == 0, f"{words} gave {done.returncode}: {done.stderr}"
    return done


def wait_until(condition, what, timeout=30):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"timed out waiting until {what}"
        time.sleep(0.01)
    return result


def is_mounted(path):
    escaped = os.fsencode(path)
    for special in b"\\ \t\n":
        escaped = escaped.replace(bytes([special]), b"\\%03o" % special)
    return any(
        line.split(b" ")[4] == escaped
        for line in Path("/proc/self/mountinfo").read_bytes().splitlines()
    )


def has_exited(pidfd, timeout=0):
    return bool(select.select([pidfd], [], [], timeout)[0])


def kill_together(*pidfds):
    """Stops them all first, so that none can start another."""
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pidfd in pidfds:
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(pidfd, number)


def open_processes(status):
    """The daemon and its keeper, if it has one."""
    return [os.pidfd_open(pid) for pid in (status["pid"], status.get("keeper_pid")) if pid]


class Mount:
    """A directory to mount in place. `path` is the mount, and `disk` is what lies beneath it."""

    def __init__(self, path, ramdir):
        self.path = Path(path)
        self.ramdir = Path(ramdir)
        self._beneath = os.open(self.path, os.O_PATH)
        self.disk = Path(f"/proc/{os.getpid()}/fd/{self._beneath}")
        self.pid = None
        self.processes = []

    def mount(self, options="", env=None):
        """Nothing is flushed unasked unless `options` says so. Returns the finished command."""
        defaults = f"flush=never,idle=never,ram=512M,ramdir={self.ramdir}"
        done = run("mount.tierfs", self.path, "-o", f"{defaults},{options}", env=env)
        self.watch_daemon()
        return done

    def watch_daemon(self):
        """Call it again whenever the daemon or the keeper is another. Returns the status."""
        status = self.status()
        processes = open_processes(status)
        self._forget_daemon()
        self.pid, self.processes = status["pid"], processes
        return status

    def status(self):
        return json.loads(run("tierfs", "status", "--json", self.path).stdout)

    def flush(self, *flags, check=True):
        return run("tierfs", "flush-now", *flags, self.path, check=check)

    def unmount(self, check=True):
        return run("tierfs", "unmount", self.path, check=check)

    def signal(self, number):
        signal.pidfd_send_signal(self.processes[0], number)

    def wait_for_exit(self):
        for process in self.processes:
            assert has_exited(process, TIMEOUT), "the daemon or its keeper did not exit"

    def strike(self):
        kill_together(*reversed(self.processes))

    def kill(self):
        """Kills the keeper too, which leaves a dead mount and the RAM tier."""
        self.strike()
        self.wait_for_exit()

    def restart(self):
        """Kills the daemon alone, and returns the status of the one that the keeper starts."""
        self.signal(signal.SIGKILL)
        return self.watch_daemon()

    def upgrade(self):
        run("tierfs", "upgrade", self.path)
        return self.watch_daemon()

    def close(self):
        self.kill()
        self._forget_daemon()
        if is_mounted(self.path):
            run("fusermount3", "-uz", self.path)
        os.close(self._beneath)

    def _forget_daemon(self):
        while self.processes:
            os.close(self.processes.pop())
