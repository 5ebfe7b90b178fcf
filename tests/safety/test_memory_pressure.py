"""The RAM tier follows a new limit, and makes way for a job that needs the memory."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

from tests.cuda.raw_client import RawClient
from tests.safety.files import names, torch_zip
from tests.support.mounts import BIN, run, wait_until
from tests.support.writers import MIB, noise


def held_in(ramdir):
    return sum(path.stat().st_blocks * 512 for path in ramdir.rglob("slots"))


def test_a_higher_limit_takes_a_save_that_spilled_before(workspace):
    workspace.mount("ram=16M")
    assert "ram=128 MiB" in run("tierfs", "set", workspace.path, "RAM=128MiB").stdout
    (workspace.path / "model").write_bytes(noise(64 * MIB, 1))
    status = workspace.status()
    assert (status["ram_limit_bytes"], status["spilled_bytes"]) == (128 * MIB, 0)


def test_a_limit_beyond_the_tmpfs_is_lowered_and_says_why(small_tmpfs, workspace):
    workspace.mount(f"ram=16M,ramdir={small_tmpfs}")
    assert "free space on its tmpfs" in run("tierfs", "set", workspace.path, "ram=1G").stderr
    assert 50 * MIB < workspace.status()["ram_limit_bytes"] < 64 * MIB


def test_a_lower_limit_frees_spare_slots_first_and_writes_nothing(mount):
    for seed in (1, 2):
        (mount.path / "model").write_bytes(noise(20 * MIB, seed))
    (mount.path / "scratch").write_bytes(noise(60 * MIB, 3))
    (mount.path / "scratch").unlink()
    run("tierfs", "set", mount.path, "ram=50M")
    wait_until(lambda: held_in(mount.ramdir) <= 50 * MIB, "it has shrunk")
    assert mount.status()["flushed_bytes"] == 0


@pytest.mark.parametrize("end", ["unmount", "restart", "kill"])
def test_a_lower_limit_spills_finished_and_open_saves_and_loses_none(mount, end):
    saved, going_on = noise(30 * MIB, 1), noise(30 * MIB, 2)
    (mount.path / "done").mkdir(), (mount.path / "open").mkdir()
    (mount.path / "done" / "model").write_bytes(saved)
    with open(mount.path / "open" / "model", "wb", buffering=0) as file:
        file.write(going_on[: 20 * MIB])
        run("tierfs", "set", mount.path, "ram=8M")
        wait_until(lambda: held_in(mount.ramdir) <= 8 * MIB, "it has shrunk")
        assert not (mount.disk / "open" / "model").exists()
        if end == "restart":
            mount.restart()
        file.write(going_on[20 * MIB :])
    if end == "kill":
        mount.kill()
        mount.mount()
    mount.unmount()
    assert (mount.path / "done" / "model").read_bytes() == saved
    assert (mount.path / "open" / "model").read_bytes() == going_on


def test_a_spilled_fragment_is_still_held_back(mount):
    whole = torch_zip(1, tensors=2000, written=2000)
    assert len(whole) > 4 * MIB
    (mount.path / "model.pt").write_bytes(whole)
    (mount.path / "model.pt").write_bytes(whole[:-1000])
    run("tierfs", "set", mount.path, "ram=4M")
    wait_until(lambda: held_in(mount.ramdir) <= 4 * MIB, "it has shrunk")
    mount.flush(check=False)
    assert names(mount.disk) == [] or (mount.disk / "model.pt").read_bytes() == whole
    assert [held["path"] for held in mount.status()["held_back"]] == ["model.pt"]


@pytest.fixture
def cgroup(cleanup):
    """A memory cgroup of 1 GiB below this process's own, without swap."""
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {controllers: path for _, controllers, path in lines}
    top, limit = ("/sys/fs/cgroup", "max")
    if "memory" in own:
        top, limit = ("/sys/fs/cgroup/memory", "limit_in_bytes")
    group = Path(top + own.get("memory", own.get("", "")), f"tierfs-test-{os.getpid()}")
    try:
        group.mkdir()
        cleanup.callback(wait_until, lambda: _is_removed(group), "the cgroup is empty")
        (group / f"memory.{limit}").write_text(str(1024 * MIB))
    except OSError as error:
        pytest.skip(f"cannot make a memory cgroup: {error}")
    for name in ("memory.swap.max", "memory.swappiness"):
        if (group / name).exists():
            (group / name).write_text("0")
    return group


def _is_removed(group):
    with contextlib.suppress(OSError):
        group.rmdir()
    return not group.exists()


# It saves 360 MiB, and then grows to 850 MiB as fast as it can, in several workers.
JOB = """
import os, sys
block = os.urandom(1 << 20)
def save(name):
    with open(f"{sys.argv[1]}/{name}", "wb") as file:
        for _ in range(120):
            file.write(block)
for name in "abc":
    save(name)
grown, may_go = os.pipe(), os.pipe()
for _ in range(5):
    if os.fork() == 0:
        ballast = b"x" * (170 << 20)
        os.write(grown[1], b".")
        os.read(may_go[0], 1)
        os._exit(0)
    os.read(grown[0], 1)
save("a")
os.write(may_go[1], b".....")
assert [os.wait()[1] for _ in range(5)] == [0] * 5
for name in "abc":
    with open(f"{sys.argv[1]}/{name}", "rb") as file:
        assert all(file.read(1 << 20) == block for _ in range(120))
"""


def inside(group, *command):
    return run("sh", "-c", 'echo $$ > "$0/cgroup.procs"; exec "$@"', group, *command)


@pytest.mark.parametrize("privileged", [True, False], ids=["root", "as any user"])
def test_a_job_that_fits_its_cgroup_on_the_bare_disk_is_not_killed(cgroup, workspace, privileged):
    options = f"flush=never,idle=never,ram=512M,ramdir={workspace.ramdir}"
    inside(cgroup, BIN / "mount.tierfs", workspace.path, "-o", options)
    status = workspace.watch_daemon()
    for pid in () if privileged else (status["pid"], status["keeper_pid"]):
        Path(f"/proc/{pid}/oom_score_adj").write_text("0")
    inside(cgroup, sys.executable, "-c", JOB, workspace.path)
    status = workspace.watch_daemon()
    assert status["restarts"] == 0 and status["errors"] == []
    wait_until(lambda: workspace.status()["flushed_bytes"] > 0, "the spills are flushed")
    workspace.unmount()


def test_a_refused_direct_save_says_when_memory_is_the_cause(cgroup, workspace, start_python):
    options = f"flush=never,idle=never,ram=512M,ramdir={workspace.ramdir}"
    inside(cgroup, BIN / "mount.tierfs", workspace.path, "-o", options)
    workspace.watch_daemon()

    def refusal():
        with RawClient(workspace) as client:
            return client.ask("reserve", size=600 * MIB)["refused"]

    wait_until(lambda: "(ram=512 MiB) has no room" in refusal(), "it blames the option")
    start_python(f"""
import os
open("{cgroup}/cgroup.procs", "w").write(str(os.getpid()))
ballast = b"x" * (600 << 20)
print("ready", flush=True)
input()
""")
    wait_until(lambda: "memory is short" in refusal(), "it blames the memory")


def test_the_daemon_lets_go_of_its_mappings_when_memory_is_tight(cgroup, workspace, start_python):
    options = f"flush=never,idle=never,ram=512M,ramdir={workspace.ramdir}"
    inside(cgroup, BIN / "mount.tierfs", workspace.path, "-o", options)
    pid = workspace.watch_daemon()["pid"]

    def mapped():
        return int(Path(f"/proc/{pid}/status").read_text().split("RssShmem:")[1].split()[0]) << 10

    (workspace.path / "model").write_bytes(noise(200 * MIB, 1))
    assert mapped() >= 200 * MIB
    script = f"""
import os, time
open("{cgroup}/cgroup.procs", "w").write(str(os.getpid()))
ballast = []
for _ in range(62):
    ballast.append(b"x" * (10 << 20))
    time.sleep(0.03)
print("ready", flush=True)
input()
"""
    start_python(script)
    wait_until(lambda: mapped() < 32 * MIB, "it has unmapped the RAM tier")
