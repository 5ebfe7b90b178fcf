"""`tierfs run` brings the hooks to every Python process, and disturbs none."""

import ast
import os
import shutil
import subprocess
import sys

import pytest
import torch

from tests.cuda.conftest import PACKAGE_FOLDER
from tests.cuda.states import step_in, version
from tests.support.mounts import BIN, run

# It imports safetensors first, and saves in a process that has none of the run's descriptors.
TRAINER = """
import subprocess, sys
if len(sys.argv) == 3:
    sys.exit(subprocess.call([sys.executable, *sys.argv, "rank"]))
from safetensors.torch import save_file
import threading, torch
work, elsewhere = sys.argv[1:3]
device = "cuda" if torch.cuda.is_available() else "cpu"
state = torch.load(f"{elsewhere}/state", map_location=device)
save_file(state, f"{work}/model.safetensors")
torch.save(state, f"{work}/model.pt")
torch.save(state, f"{elsewhere}/copy")

# A save in the background, while training goes on, is torn. It must open all the same.
weights = torch.zeros(16 << 20, device=device)
saver = threading.Thread(target=torch.save, args=(weights, f"{work}/torn.pt"))
saver.start()
while saver.is_alive():
    weights += 1
assert torch.load(f"{work}/torn.pt").shape == weights.shape
assert "tierfs" not in sys.modules
"""
FAKE_TORCH = "__version__ = '2.11'\ndef save(*_): print('saved')\n"


def python(mount, *words, flags=(), programs=BIN, **variables):
    clean = {name: value for name, value in os.environ.items() if name not in variables}
    clean.pop("TIERFS_LIBRARY", None)
    clean.pop("PYTHONPATH", None)
    command = programs / "tierfs", "run", mount.path, *flags, "--", sys.executable, *words
    return run(*command, env=clean | {name: str(value) for name, value in variables.items()})


def test_an_unmodified_trainer_saves_direct_and_the_run_says_so(mount, plain_folder):
    torch.save(version(1), plain_folder / "state")
    (plain_folder / "train.py").write_text(TRAINER)
    done = python(mount, plain_folder / "train.py", mount.path, plain_folder)
    assert done.stderr.splitlines() == [
        "tierfs: 3 of 4 saves from Python went direct",
        "tierfs: 1 did not: the path is not on a tierfs mount",
    ]
    assert mount.status()["direct_saves"] == 3
    assert "3 of them direct" in run("tierfs", "status", mount.path).stdout
    assert step_in(mount.disk / "model.pt") == 1


LOOK = "import sys; print(sys.path, sorted(sys.modules), sep='\\n')"


def test_a_python_that_imports_no_trainer_gets_only_the_watcher(mount):
    done = python(mount, "-c", LOOK)
    plain = python(mount, "-c", LOOK, flags=["--no-hooks"])
    (path, modules), (plain_path, plain_modules) = (
        map(ast.literal_eval, each.stdout.splitlines()) for each in (done, plain)
    )
    assert path == plain_path and done.stderr == plain.stderr == ""
    added = {name for name in modules if name not in plain_modules and "tierfs" in name}
    assert added == {"_tierfs", "_tierfs._hooks"}
    assert not {"ctypes", "typing", "logging"} & (set(modules) - set(plain_modules))


def test_no_hooks_also_turns_off_those_of_an_outer_run(mount):
    inner = BIN / "tierfs", "run", mount.path, "--no-hooks", "--", sys.executable, "-c", LOOK
    assert "_tierfs" not in run("tierfs", "run", mount.path, "--", *inner).stdout


@pytest.mark.parametrize("runs", [1, 2])
def test_the_users_own_sitecustomize_runs_once_and_is_the_one_to_import(mount, tmp_path, runs):
    (tmp_path / "sitecustomize.py").write_text("print('mine')\nMINE = True\n")
    check = "import sitecustomize, sys; print(sitecustomize.MINE, '_tierfs' in sys.modules)"
    inner = [BIN / "tierfs", "run", mount.path, "--"] * (runs - 1)
    words = "tierfs", "run", mount.path, "--", *inner, sys.executable, "-c", check
    done = run(*words, env=os.environ | {"PYTHONPATH": str(tmp_path)})
    assert done.stdout.split() == ["mine", "True", "True"]


@pytest.mark.parametrize("kind", ["fitting", "another interface", "without hooks"])
def test_an_installed_package_is_used_if_it_fits(mount, tmp_path, kind):
    package = shutil.copytree(PACKAGE_FOLDER / "tierfs", tmp_path / "site" / "tierfs")
    if kind == "another interface":
        with (package / "_hooks" / "__init__.py").open("a") as file:
            file.write("INTERFACE += 1\n")
    elif kind == "without hooks":
        shutil.rmtree(package / "_hooks")
    look = "import sys; print(type(sys.meta_path[0]).__module__)"
    done = python(mount, "-c", look, PYTHONPATH=package.parent)
    assert done.stdout.strip() == ("tierfs._hooks" if kind == "fitting" else "_tierfs._hooks")


def test_a_hook_that_cannot_be_put_in_is_named_and_the_save_works(mount, tmp_path):
    (tmp_path / "torch.py").write_text(FAKE_TORCH)
    done = python(mount, "-c", "import torch; torch.save(1, 'x')", PYTHONPATH=tmp_path)
    assert done.stdout == "saved\n"
    assert done.stderr.startswith("tierfs: torch is not hooked: ")


def test_a_python_that_is_too_old_gets_nothing(mount, tmp_path):
    ast.parse((PACKAGE_FOLDER / "startup" / "sitecustomize.py").read_text(), feature_version=(3, 4))
    as_if = "import sys; sys.version_info = (3, 9, 0); import site; site.main(); " + LOOK
    assert "_tierfs" not in python(mount, "-S", "-c", as_if).stdout
    assert "_tierfs" in python(mount, "-S", "-c", as_if.replace("3, 9", "3, 10")).stdout


def test_programs_that_were_copied_alone_say_so_and_run(mount, tmp_path):
    (tmp_path / "bin").mkdir()
    shutil.copy(BIN / "tierfs", tmp_path / "bin")
    done = python(mount, "-c", "print('ran')", programs=tmp_path / "bin")
    assert done.stdout == "ran\n" and "as with --no-hooks" in done.stderr


def test_a_child_that_outlives_the_run_writes_to_no_other_file(tmp_path, package_environment):
    (tmp_path / "other").touch()
    with (tmp_path / "other").open("ab") as other:
        stale = {"TIERFS_HOOKS": f"/proc/{os.getpid()}/fd/{other.fileno()}"}
        words = sys.executable, "-c", "from tierfs._hooks import report; report.direct()"
        subprocess.run(words, env=package_environment | stale, check=True, timeout=60)
    assert (tmp_path / "other").read_bytes() == b""
