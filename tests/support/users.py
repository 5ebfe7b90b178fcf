"""Running programs as other users, in a mount namespace where /dev/fuse is open to them."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.mounts import BIN, TIMEOUT, kill_together, open_processes, run

ROOT = 0
ALICE = 65534  # nobody
BOB = 1  # daemon


def require_root():
    if os.geteuid() != ROOT:
        pytest.skip("needs root")


def require_fuse():
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        pytest.skip("/dev/fuse is not available")


class Sandbox:
    """A private mount namespace, and a folder that every user can reach, with the programs in it.

    Scripts start in `home`. They find Alice's empty `workspace` there, and $OPTIONS to mount with.
    """

    def __init__(self, ramdir):
        require_root()
        if run("unshare", "--mount", "true", check=False).returncode != 0:
            pytest.skip("cannot make a mount namespace")
        self._options = f"flush=never,idle=never,ram=64M,ramdir={ramdir}"
        ramdir.chmod(0o1777)
        with contextlib.ExitStack() as self._cleanup:
            self._make_home()
            self._make_namespace()
            self._cleanup = self._cleanup.pop_all()

    def _make_home(self):
        folder = tempfile.TemporaryDirectory(prefix="tierfs-test-")
        self.home = Path(self._cleanup.enter_context(folder))
        self.home.chmod(0o755)
        for name in ("bin", "dev", "workspace"):
            (self.home / name).mkdir()
        for program in ("tierfs", "mount.tierfs"):
            shutil.copy(BIN / program, self.home / "bin")
        self.workspace = self.home / "workspace"
        os.chown(self.workspace, ALICE, ALICE)

    def _make_namespace(self):
        command = ["unshare", "--mount", "--propagation=private", "sh", "-c", "echo; exec cat"]
        keeper = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._keeper = self._cleanup.enter_context(keeper)
        assert keeper.stdout.readline(), "unshare failed"
        # Our copies of the machine's tierfs mounts would keep their daemons from ending.
        self.detach_mounts()
        self.shell(
            ROOT,
            "mount -t tmpfs none dev; mknod -m 666 dev/fuse c 10 229;"
            "mount --bind dev/fuse /dev/fuse",
        )

    def shell(self, user, script, check=True):
        return run(
            *("nsenter", f"--target={self._keeper.pid}", "--mount"),
            *(f"--setuid={user}", f"--setgid={user}", "sh", "-ec", f'cd "$HOME"; {script}'),
            env={
                "PATH": f"{self.home}/bin:/usr/bin:/bin:/usr/sbin:/sbin",
                "HOME": str(self.home),
                "OPTIONS": self._options,
            },
            check=check,
            timeout=TIMEOUT,
        )

    def mount(self, user, options="", folder="workspace"):
        """Returns the new mount's status."""
        self.shell(user, f'mount.tierfs {folder} -o "$OPTIONS,{options}"')
        return self.adopt(user, folder)

    def adopt(self, user, folder):
        """Has a mount's daemon killed at the end, and returns its status."""
        status = json.loads(self.shell(user, f"tierfs status --json {folder}").stdout)
        self._cleanup.callback(_kill, open_processes(status))
        return status

    def detach_mounts(self):
        """Those of tierfs, and in this namespace only."""
        self.shell(ROOT, "umount -in --all --lazy --types fuse.tierfs", check=False)

    def close(self):
        self._cleanup.close()


def _kill(pidfds):
    kill_together(*reversed(pidfds))
    for pidfd in pidfds:
        os.close(pidfd)
