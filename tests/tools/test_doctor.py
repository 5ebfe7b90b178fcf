"""tierfs doctor, with a fake driver in place of the GPUs."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.mounts import BIN, run
from tests.support.users import ALICE, BOB, ROOT

FAKE_DRIVER = BIN.parent / "tests/cuda/fake"


def verdicts(done):
    found = re.findall(r"^(ok|absent|warning|FAILED) +(GPU \d|\S+)", done.stdout, re.M)
    return {subject: verdict for verdict, subject in found}


def doctor(folder, **scene):
    if not (FAKE_DRIVER / "libcuda.so.1").exists():
        pytest.skip("the fake driver is not built")
    environment = os.environ | {"LD_LIBRARY_PATH": str(FAKE_DRIVER)} | scene
    return run("tierfs", "doctor", folder, env=environment, check=False)


def test_it_passes_for_a_normal_user_and_leaves_nothing(sandbox):
    found = verdicts(sandbox.shell(ALICE, "cd workspace; tierfs doctor"))
    assert found.keys() >= {"FUSE", "tmpfs", "cgroup", "swap", "io_uring", "SMART", "CUDA"}
    assert [found[step] for step in ("mount", "save", "flush")] == ["ok"] * 3
    assert list(sandbox.workspace.iterdir()) == []


def test_each_fault_comes_with_its_fix(sandbox):
    sandbox.shell(ROOT, "chmod 600 dev/fuse; mount -t tmpfs -o size=64m none /dev/shm")
    done = sandbox.shell(BOB, "tierfs doctor workspace", check=False)
    assert done.returncode == 1
    assert verdicts(done).items() >= {"FUSE": "FAILED", "tmpfs": "warning"}.items()
    for fix in ("chmod 666 /dev/fuse", "--shm-size", "a folder in which you can write"):
        assert fix in done.stdout


def test_a_failed_flush_leaves_no_mount_behind(sandbox):
    sandbox.shell(ROOT, f"mount -t tmpfs -o size=1m,uid={ALICE} none workspace")
    done = sandbox.shell(ALICE, "tierfs doctor workspace", check=False)
    assert (done.returncode, verdicts(done)["flush"]) == (1, "FAILED")
    assert sandbox.shell(ALICE, "ls -A workspace").stdout == ""


@pytest.mark.parametrize(
    ("scene", "expected", "status"),
    [
        ({}, {"CUDA": "absent"}, 0),
        ({"FAKE_GPUS": "2"}, {"GPU 0": "ok", "GPU 1": "ok"}, 0),
        ({"FAKE_GPUS": "2", "FAKE_CORRUPTION": "1"}, {"GPU 0": "FAILED", "GPU 1": "ok"}, 1),
        ({"FAKE_GPUS": "1", "FAKE_FULL_GPUS": "1"}, {"GPU 0": "warning"}, 0),
    ],
)
def test_each_gpu_gets_a_verdict(workspace, scene, expected, status):
    done = doctor(workspace.path, **scene)
    assert verdicts(done).items() >= (expected | {"flush": "ok"}).items(), done.stdout
    assert done.returncode == status
    assert list(workspace.path.iterdir()) == []


def test_it_does_not_flush_a_mount_that_it_is_asked_about(mount):
    (mount.path / "model").write_text("1")
    assert verdicts(doctor(mount.path)).items() >= {"daemon": "ok", "flush": "ok"}.items()
    assert not (mount.disk / "model").exists()


def test_it_tells_of_a_daemon_of_another_version(mount, tmp_path):
    version = run("tierfs", "--version").stdout.split()[-1]
    other = "9" + version[1:]
    daemon = tmp_path / "mount.tierfs"
    program = (BIN / "mount.tierfs").read_bytes()
    daemon.write_bytes(program.replace(f"{version}\0".encode(), f"{other}\0".encode()))
    daemon.chmod(0o755)
    mount.unmount()
    run(daemon, mount.path, "-o", f"ram=64M,ramdir={mount.ramdir}")
    mount.watch_daemon()
    done = doctor(mount.path)
    assert verdicts(done)["daemon"] == "warning"
    assert f"version {other} serves" in done.stdout and "`tierfs upgrade`" in done.stdout


def with_python(**variables):
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    return os.environ | {"PATH": path, "PYTHONPATH": "", "TIERFS_LIBRARY": ""} | variables


@pytest.fixture
def package(tmp_path):
    site = tmp_path / "site"
    shutil.copytree(Path(__file__).parents[2] / "cuda/python/tierfs", site / "tierfs")
    shutil.copy(BIN.parent / "lib/libtierfs.so", site / "tierfs")
    (site / "tierfs-0.dist-info").mkdir()
    return site


def test_it_names_the_python_that_gets_the_hooks(workspace):
    done = run("tierfs", "doctor", workspace.path, env=with_python())
    assert verdicts(done).items() >= {"Python": "ok", "package": "absent"}.items()
    assert re.search(rf"{Path(sys.executable).parent}/python3? .* from .*/hooks.zip", done.stdout)


@pytest.mark.parametrize("state", ["fits", "another version", "broken"])
def test_it_tries_that_pythons_package(workspace, package, state):
    version = (
        "0.0.1" if state == "another version" else run("tierfs", "--version").stdout.split()[-1]
    )
    (package / "tierfs-0.dist-info/METADATA").write_text(f"Name: tierfs\nVersion: {version}\n")
    if state == "broken":
        (package / "tierfs/libtierfs.so").write_text("")
    done = run("tierfs", "doctor", workspace.path, env=with_python(PYTHONPATH=str(package)))
    assert verdicts(done)["package"] == ("ok" if state == "fits" else "warning")
    assert (
        f"{package}/tierfs ({version}) {'does not fit' if state == 'broken' else 'fits'}"
        in done.stdout
    )
    assert list(workspace.path.iterdir()) == []


@pytest.mark.parametrize(("script", "verdict"), [(None, "absent"), ("exit 1", "warning")])
def test_no_python_is_no_failure(workspace, tmp_path, script, verdict):
    (tmp_path / "fusermount3").symlink_to(shutil.which("fusermount3"))
    if script:
        (tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "python").chmod(0o755)
    done = run("tierfs", "doctor", workspace.path, env=os.environ | {"PATH": str(tmp_path)})
    assert verdicts(done)["Python"] == verdict
