"""pip installs all of tierfs for a normal user. `tools/wheel` builds the wheel, and runs these."""

import os
import platform
import re
import shutil
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

from tests.support.mounts import CHECKOUT, run
from tests.support.pages import follow
from tests.support.users import ALICE, ROOT

WHEEL = Path(os.environ.get("TIERFS_WHEEL", ""))
pytestmark = pytest.mark.skipif(not WHEEL.name, reason="tools/wheel runs these")

PYTORCH_PROGRAM = """
import sys, tierfs, torch
torch.save({"weights": torch.arange(6)}, sys.argv[1])
print(tierfs.__file__, tierfs.counters().direct_saves, torch.load(sys.argv[1])["weights"].tolist())
"""


@pytest.fixture
def shell(alices_sandbox):
    """Alice's, with the wheel in her active environment, and no other tierfs."""
    shutil.copy(WHEEL, alices_sandbox.home)
    alices_sandbox.shell(ROOT, "rm bin/*")
    alices_sandbox.shell(ALICE, "python3 -m venv env; env/bin/pip install --no-index *.whl")
    return lambda script: alices_sandbox.shell(ALICE, f". env/bin/activate; {script}", check=False)


def test_it_is_manylinux_and_needs_only_the_systems_libraries(tmp_path):
    on_debian_12 = platform.libc_ver() == ("glibc", "2.36")
    assert WHEEL.match(f"tierfs-*-py3-none-manylinux_{'2_34' * on_debian_12}*.whl")
    with zipfile.ZipFile(WHEEL) as archive:
        archive.extractall(tmp_path)
    compiled = [*tmp_path.glob("*.data/scripts/*"), *tmp_path.rglob("libtierfs.so*")]
    assert len(compiled) == 4 and (tmp_path / "tierfs/py.typed").is_file()
    for file in compiled:
        needed = re.findall(r"\(NEEDED\).*\[(lib.+)\]", run("readelf", "--dynamic", file).stdout)
        assert set(needed) - {"libm.so.6", "libgcc_s.so.1", "libmount.so.1"} == {"libc.so.6"}


def test_the_tutorial_works(shell):
    follow("docs/tutorial.md", shell)
    assert re.search(r"^ok +package .* fits the daemon", shell("tierfs doctor").stdout, re.M)


def test_a_mount_outlives_its_package(shell):
    done = shell("""
        mount.tierfs workspace; echo before > workspace/model
        daemon=$(tierfs status --json workspace | grep -oP '"pid": *\\K[0-9]+')
        pip uninstall -qy tierfs; kill -KILL "$daemon"; cat workspace/model
        pip install -q --no-index *.whl; tierfs upgrade workspace >&2
        tierfs unmount workspace >&2; cat workspace/model""")
    assert (done.returncode, done.stdout) == (0, "before\nbefore\n"), done.stderr


def test_the_environment_may_lie_in_the_mounted_directory(shell):
    done = shell("""
        cd workspace; python -m venv .venv; . .venv/bin/activate; pip install -q --no-index ../*.whl
        tierfs run . -- python -c 'import tierfs; open("model", "w").write("1"); tierfs.flush(".")'
        cd ..; mount.tierfs workspace; tierfs unmount workspace >&2; cat workspace/model""")
    assert (done.returncode, done.stdout) == (0, "1"), done.stderr


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """Of the last commit. A module's fixture is made before a test's time limit starts."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    run(folder / "bin/pip", "install", f"git+{CHECKOUT.as_uri()}", timeout=1800)
    return folder


def test_a_git_url_gives_the_same(venv, workspace):
    (package,) = venv.glob("lib/*/site-packages/tierfs")
    environment = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib"), "TIERFS_LIBRARY": ""}
    command = venv / "bin/python", "-c", PYTORCH_PROGRAM, workspace.path / "saved.pt"
    done = run(venv / "bin/tierfs", "run", workspace.path, "--", *command, env=environment)
    assert done.stdout == f"{package}/__init__.py 1 [0, 1, 2, 3, 4, 5]\n"
    assert "1 of 1 save from Python went direct" in done.stderr
