"""tierfs as installed, under mount(8) and umount(8). The machine's own folders are not touched."""

import contextlib
import json
import os
import shutil
import signal

import pytest

from tests.support.mounts import BIN, kill_together, open_processes, run, wait_until
from tests.support.users import ALICE, BOB, ROOT, Sandbox

BUILD = BIN.parent
SAVE = "head -c 32M /dev/zero > workspace/model"


@pytest.fixture(scope="module")
def staged(tmp_path_factory):
    if not (BUILD / "cmake_install.cmake").exists():
        pytest.skip("TIERFS_BIN is not in a build folder")
    folder = tmp_path_factory.mktemp("staged")
    environment = os.environ | {"DESTDIR": str(folder)}
    run("cmake", "--install", BUILD, "--prefix", "/usr", env=environment, umask=0o022)
    return folder


class System(Sandbox):
    """Its /usr has tierfs, and its /run, /dev/shm and fstab are its own."""

    def install(self, staged):
        if not os.path.islink("/sbin") or not os.path.exists("/etc/fstab"):
            pytest.skip("needs a merged /usr, and an /etc/fstab")
        overlay = f"mount -n -t overlay -o lowerdir={staged}/usr:/usr none /usr"
        if self.shell(ROOT, overlay, check=False).returncode != 0:
            pytest.skip("cannot mount an overlay")
        self.shell(
            ROOT,
            "mount -n -t tmpfs none /run; mount -n -t tmpfs none /dev/shm; rm bin/*;"
            "echo user_allow_other > fuse.conf; mount --bind fuse.conf /etc/fuse.conf;"
            "touch fstab; mount --bind fstab /etc/fstab",
        )

    def start(self, user, script):
        """Runs a script that mounts the workspace, and returns the mount's status."""
        self.shell(user, script)
        return self.adopt(user, "workspace")

    def table(self):
        return self.shell(ROOT, "cat /proc/self/mounts").stdout

    def assert_ended(self):
        assert (self.workspace / "model").stat().st_size == 32 << 20
        assert str(self.workspace) not in self.table()
        assert self.shell(ROOT, "ls /dev/shm; cat /run/mount/utab || true").stdout == ""


@pytest.fixture
def system(staged, make_mount, ramdir):
    with contextlib.closing(System(ramdir)) as made:
        made.install(staged)
        yield made


@pytest.mark.parametrize(
    ("mounter", "script", "unmounter"),
    [
        (ROOT, "mount.tierfs workspace", ROOT),
        (ROOT, "mount -t tierfs -o flush=1h,noexec workspace workspace", ROOT),
        (ROOT, "mount -t fuse.tierfs workspace workspace", ROOT),
        (ROOT, "mount -a; mount -a", ROOT),
        (ALICE, "mount.tierfs workspace", ALICE),
        (ALICE, "mount.tierfs workspace", ROOT),
        (ALICE, 'mount "$PWD/workspace"', ALICE),
    ],
)
def test_umount_returns_when_all_is_done(system, mounter, script, unmounter):
    line = f"{system.workspace} {system.workspace} tierfs user,nofail,_netdev,x-a.b=c,keep=2 0 0\n"
    (system.home / "fstab").write_text(line)
    system.start(mounter, script)
    system.shell(mounter, SAVE)
    script = f"umount {system.workspace}; test -e workspace/model; ls /dev/shm"
    done = system.shell(unmounter, script)
    assert (done.stdout, done.stderr) == ("", "")
    system.assert_ended()


def test_roots_umount_waits_for_a_flush_where_it_skips_the_helper(system):
    system.start(ALICE, "mount.tierfs workspace -o allow_other")
    system.shell(ALICE, SAVE)
    system.shell(ROOT, f"umount {system.workspace}; test -e workspace/model")


@pytest.mark.parametrize("user", [ROOT, ALICE])
def test_umount_fails_and_keeps_the_mount_if_the_flush_fails(system, user):
    system.shell(ROOT, f"mount -t tmpfs -o size=1m,uid={user} none workspace")
    system.start(user, "mount.tierfs workspace")
    done = system.shell(user, f"{SAVE}; umount {system.workspace}", check=False)
    assert done.returncode == 32
    assert "stays mounted" in done.stderr
    assert "fuse.tierfs" in system.table()


@pytest.mark.parametrize("flag", ["-l", "-f"])
def test_lazy_and_forced_umount_do_not_ask_a_hung_daemon(system, flag):
    pid = system.start(ROOT, f"mount.tierfs workspace; {SAVE}")["pid"]
    os.kill(pid, signal.SIGSTOP)
    system.shell(ROOT, f"timeout 10 umount -c {flag} {system.workspace}")
    os.kill(pid, signal.SIGCONT)
    wait_until(lambda: system.shell(ROOT, "ls /dev/shm").stdout == "", "the daemon has ended")
    system.assert_ended()


def test_mount_passes_on_flags_and_exit_codes(system):
    def status(flags, folder="workspace"):
        script = f"mount -t tierfs {flags} {folder} workspace"
        return system.shell(ROOT, script, check=False).returncode

    assert status("-o bogus") == 1
    assert status("-s -o flush=soon") == 1
    assert status("", "missing") == status("-f", "missing") == 32
    assert status("-f -n -v") == 0
    assert "fuse.tierfs" not in system.table()
    assert (
        system.start(ROOT, "mount -sn -t tierfs -o bogus,keep=3 workspace workspace")["keep"] == 3
    )
    assert system.shell(ROOT, "cat /run/mount/utab || true").stdout == ""
    assert status("") == 32


def test_mount_and_umount_reach_into_another_namespace(system):
    there = f"-N $$ {system.workspace}"
    system.start(ROOT, f"unshare --mount mount -t tierfs {there} {system.workspace}; true")
    system.shell(ROOT, f"{SAVE}; unshare --mount sh -c 'umount -inl workspace; umount '\"{there}\"")
    system.assert_ended()


@pytest.mark.parametrize(
    "recovery",
    [
        "mount.tierfs workspace -o ram=128M; umount workspace",
        "umount workspace; mount.tierfs workspace -o ramdir=/run; umount workspace",
    ],
)
def test_roots_tmpfs_is_private_outlives_a_killed_daemon_and_goes_at_the_end(system, recovery):
    status = system.start(ROOT, f"mount.tierfs workspace -o ram=64M,allow_other; {SAVE}")
    folder = os.path.dirname(status["ram_path"])
    (line,) = (line for line in system.table().splitlines() if f" {folder} " in line)
    assert f"size={(64 + 4) << 10}k" in line
    for option in ("noswap", "huge=within_size"):
        tried = system.shell(ROOT, f"mount -t tmpfs -o {option} none bin", check=False)
        assert (option in line) == (tried.returncode == 0)
    assert "denied" in system.shell(BOB, f"ls {folder}", check=False).stderr

    kill_together(*open_processes(status))
    wait_until(
        lambda: system.shell(ROOT, "stat -f workspace", check=False).returncode, "it is dead"
    )
    system.shell(ROOT, recovery)
    system.assert_ended()


def test_roots_tmpfs_has_room_for_the_journal_when_saves_overfill_the_ram_tier(system):
    system.start(ROOT, "mount.tierfs workspace -o ram=5M")
    system.shell(ROOT, f"for n in $(seq 200); do echo $n > workspace/$n; done; {SAVE}; {SAVE}")
    assert json.loads(system.shell(ROOT, "tierfs status --json").stdout)["errors"] == []
    system.shell(ROOT, "umount workspace")
    system.assert_ended()


def test_roots_saves_outlive_a_sandbox_that_is_killed(system):
    kill = "kill -KILL $(tierfs status --json workspace | grep -oP '\"pid\": *\\K\\d+')"
    (system.home / "job").write_text(f"mount.tierfs workspace; {SAVE}; {kill}")
    script = "unshare --mount sh -e job; mount.tierfs workspace; umount workspace"
    system.shell(ROOT, f"unshare --pid --kill-child --mount-proc sh -ec '{script}'")
    system.assert_ended()


def test_root_mounts_a_full_disk_again(system):
    system.shell(ROOT, "mount -t tmpfs -o size=1m none workspace; mount.tierfs workspace")
    system.shell(ROOT, "tierfs unmount workspace; cat /dev/zero > workspace/filler || true")
    system.start(ROOT, "mount.tierfs workspace")


def test_allow_other_gives_no_way_to_the_ram_tier_kept_versions_or_daemon(system):
    system.shell(ALICE, "umask 77; echo old-secret > workspace/model")
    pid = system.start(ALICE, "mount.tierfs workspace -o allow_other")["pid"]
    system.shell(
        ALICE, "echo secret > workspace/model; tierfs flush-now; tierfs versions workspace"
    )
    assert system.shell(BOB, "ls -A workspace").stdout == "model\n"
    attempts = ["cat workspace/model", "ls workspace/.tierfs", "ls /dev/shm/*/"]
    attempts += [f"ls /proc/{pid}/fd", "tierfs set workspace keep=0", "umount workspace"]
    attempts += [f"tierfs {command} workspace/model" for command in ("versions", "restore")]
    attempts += ["tierfs status workspace", "tierfs run workspace -- true"]
    for attempt in attempts:
        assert system.shell(BOB, attempt, check=False).returncode != 0, attempt
    assert json.loads(system.shell(ALICE, "tierfs status --json").stdout)["keep"] == 1


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_units(system):
    for folder in ("lib/systemd/system", "share/systemd/user"):
        unit = f"/usr/{folder}/tierfs@.service:tierfs@srv-work.service"
        done = system.shell(ROOT, f"systemd-analyze verify --man=no {unit}")
        assert "tierfs" not in done.stderr


@pytest.mark.skipif(not shutil.which("dpkg-shlibdeps"), reason="dpkg-dev is not installed")
def test_the_package_has_all_parts_and_needs_no_cuda(staged, tmp_path):
    run("cpack", "-G", "DEB", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    (package,) = tmp_path.glob("*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends").stdout
    assert "fuse3," in depends and "libfuse3" in depends
    assert "cuda" not in depends and "nvidia" not in depends
    listing = run("dpkg-deb", "--contents", package).stdout
    for part in (
        "bin/tierfs\n",
        "bin/mount.tierfs\n",
        "sbin/mount.tierfs -> ../bin/mount.tierfs",
        "sbin/umount.fuse.tierfs -> ../bin/tierfs",
        "share/man/man1/tierfs.1.gz",
        "share/man/man8/mount.tierfs.8.gz",
        "share/bash-completion/completions/tierfs",
        "share/zsh/vendor-completions/_tierfs",
        "share/fish/vendor_completions.d/tierfs.fish",
        "lib/systemd/system/tierfs@.service",
        "share/systemd/user/tierfs@.service",
    ):
        assert f" ./usr/{part}" in listing
    assert "/libtierfs.so.0 " in listing and "/tierfs/hooks.zip\n" in listing
