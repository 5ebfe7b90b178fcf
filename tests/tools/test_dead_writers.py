"""A writer that a signal kills in mid-save, on a mount and under `tierfs run`."""

import contextlib
import signal
import subprocess
import sys

import pytest

from tests.cuda.raw_client import RawClient
from tests.safety.files import held_back, names, save_and_flush, set_aside
from tests.support.mounts import BIN, TIMEOUT, run, wait_until
from tests.support.users import ALICE, Sandbox
from tests.support.writers import noise

OLD, NEW = noise(200_000, 1), b"n" * 200_000  # No format check can tell a part from the whole.

WRITER = """
import ctypes, os, resource, signal, sys, threading
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
ctypes.CDLL(None).prctl(15, b"a) 9 (b")  # Its name in /proc/PID/stat.
for _ in range({threads}):
    threading.Thread(target=threading.Event().wait, daemon=True).start()
file = os.open("model.bin", os.O_WRONLY | os.O_TRUNC)
os.write(file, b"n" * 200_000)
{end}
"""
KILL = "os.kill(os.getpid(), signal.SIGKILL)"

# Saves the next step, from the last folder that it finds, and runs $1 between the two large files.
TRAINER = """
step=$(($(ls | wc -l) + 1))
test $step = 1 || test -e checkpoint-$((step - 1))/state
mkdir checkpoint-$step; cd checkpoint-$step
head -c 200000 /dev/urandom > model
eval "$1"
head -c 200000 /dev/urandom > optimizer
echo $step > state
"""
WORKER_DIES = "sh -c 'exec > optimizer; printf %200000s; kill -KILL $$'"


def writer(end, threads=0):
    return [sys.executable, "-c", WRITER.format(threads=threads, end=end)]


@pytest.fixture
def saved(mount):
    save_and_flush(mount, "model.bin", OLD)
    return mount


def after_flush(mount):
    mount.flush()
    return (mount.disk / "model.bin").read_bytes()[:8], held_back(mount)


@pytest.mark.parametrize("threads", [0, 4])
@pytest.mark.parametrize("name", ["KILL", "TERM", "SEGV"])
def test_the_file_of_a_killed_writer_is_held_back(saved, name, threads):
    end = f"os.kill(os.getpid(), signal.SIG{name}); signal.pause()"
    done = run(*writer(end, threads), cwd=saved.path, check=False)
    assert done.returncode == -signal.Signals[f"SIG{name}"]
    assert after_flush(saved) == (OLD[:8], ["model.bin"])


@pytest.mark.parametrize("threads", [0, 4])
@pytest.mark.parametrize(
    "end",
    ["os._exit(0)", "os._exit(9)", "os.execlp('true', 'true')", f"os.close(file); {KILL}"],
    ids=["exit", "failure", "exec", "closed"],
)
def test_an_exit_or_a_death_after_the_close_is_no_dead_writer(saved, end, threads):
    run(*writer(end, threads), cwd=saved.path, check=False)
    assert after_flush(saved) == (NEW[:8], [])


def test_a_worker_that_has_the_file_by_chance_does_not_hide_the_death(saved):
    end = f"os.read(0, 1) if os.fork() == 0 else {KILL}"
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen(writer(end), cwd=saved.path, **pipes) as process:
        assert process.wait(TIMEOUT) == -signal.SIGKILL
        assert after_flush(saved)[0] == OLD[:8]
        process.communicate(timeout=TIMEOUT)
    wait_until(lambda: not saved.status()["being_written"], "the worker has closed it")
    assert after_flush(saved) == (OLD[:8], ["model.bin"])


def test_a_killed_worker_that_has_the_file_by_chance_spoils_nothing(saved):
    run(*writer(f"os.wait() if os.fork() else {KILL}; os.close(file)"), cwd=saved.path)
    assert after_flush(saved) == (NEW[:8], [])


def test_a_file_that_the_parent_still_has_open_is_the_parents_to_finish(saved):
    with open(saved.path / "model.bin", "wb") as file:
        subprocess.run(["sh", "-c", "printf %200000s; kill -KILL $$"], stdout=file, timeout=TIMEOUT)
    assert after_flush(saved) == (b" " * 8, [])


def test_the_daemon_of_a_normal_user_sees_the_death_too(ramdir):
    with contextlib.closing(Sandbox(ramdir)) as sandbox:
        sandbox.mount(ALICE)
        sandbox.shell(ALICE, "cd workspace; echo 1 > optimizer; tierfs flush-now")
        sandbox.shell(ALICE, f"cd workspace; {WORKER_DIES} || tierfs flush-now")
        held = sandbox.adopt(ALICE, "workspace")["held_back"]
    assert [file["path"] for file in held] == ["optimizer"]


@pytest.fixture(params=["mounted", "unmounted"])
def train(request, workspace):
    """Runs one step under `tierfs run`. The first has been run."""
    options = []
    if request.param == "mounted":
        workspace.mount()
    else:
        options = ["-o", f"flush=never,idle=never,ram=64M,ramdir={workspace.ramdir}"]

    def step(fault="", *wrapper):
        script = "ulimit -c 0" + TRAINER
        words = ("tierfs", "run", ".", *options, "--", *wrapper, "sh", "-ec", script, "sh", fault)
        return run(*words, cwd=workspace.path, check=False, start_new_session=True)

    assert step().returncode == 0
    return step


def assert_resumes(workspace, train, failed):
    assert "checkpoint-2/model" in failed.stderr
    assert ".tierfs/held/" in failed.stderr
    assert "checkpoint-2/model" in dict(set_aside(workspace, "held"))
    assert not (workspace.path / "checkpoint-2").exists()
    assert names(workspace.path) == names(workspace.disk) == ["checkpoint-1"]
    again = train()
    assert (again.returncode, again.stderr) == (0, "")
    assert names(workspace.disk / "checkpoint-2") == ["model", "optimizer", "state"]


def test_the_same_command_resumes_after_its_writer_was_killed(workspace, train):
    assert_resumes(workspace, train, train(WORKER_DIES))


@pytest.mark.parametrize("name", ["KILL", "SEGV"])
def test_the_same_command_resumes_after_it_was_killed_between_two_files(workspace, train, name):
    failed = train(f"kill -{name} $$")
    assert failed.returncode == 128 + signal.Signals[f"SIG{name}"]
    assert_resumes(workspace, train, failed)


@pytest.mark.parametrize("before", ["", "exec > optimizer; printf %200000s;"], ids=["shut", "open"])
def test_the_same_command_resumes_after_its_whole_group_was_killed(workspace, train, before):
    assert train(f"{before} kill -KILL 0").returncode == -signal.SIGKILL
    again = train()
    assert again.returncode == 0, again.stderr
    assert names(workspace.disk) == ["checkpoint-1", "checkpoint-2"]
    assert names(workspace.disk / "checkpoint-2") == ["model", "optimizer", "state"]
    assert "checkpoint-2/model" in dict(set_aside(workspace, "held"))


def test_a_command_that_outlives_its_run_finishes_its_save(workspace, train):
    assert train("kill -KILL $PPID; sleep 1").returncode == -signal.SIGKILL
    assert train().returncode == 0
    assert names(workspace.disk / "checkpoint-2") == ["model", "optimizer", "state"]
    assert set_aside(workspace, "held") == []


def test_the_same_command_resumes_after_a_marked_save_failed(workspace, train):
    assert_resumes(workspace, train, train("exit 1", BIN / "tierfs", "mark", ".", "--"))


@pytest.mark.parametrize("fault", ["exit 1", "kill -TERM $$"])
def test_an_exit_or_a_request_to_stop_takes_nothing_out(workspace, train, fault):
    assert train(fault).stderr == ""
    assert names(workspace.disk / "checkpoint-2") == ["model"]


def test_a_whole_save_outlasts_a_kill_that_follows_it(workspace, train):
    failed = train("head -c 200000 /dev/urandom > optimizer; echo 2 > state; kill -KILL $$")
    assert (failed.returncode, failed.stderr) == (137, "")
    assert names(workspace.disk / "checkpoint-2") == ["model", "optimizer", "state"]


def test_a_run_brings_back_the_file_that_a_killed_writer_was_replacing(saved):
    run("tierfs", "run", ".", "--", *writer(KILL), cwd=saved.path, check=False)
    assert (saved.path / "model.bin").read_bytes() == OLD
    assert set_aside(saved, "held") == [("model.bin", NEW)]


def test_a_run_leaves_what_was_held_back_before_it(saved):
    run(*writer(KILL), cwd=saved.path, check=False)
    assert after_flush(saved) == (OLD[:8], ["model.bin"])
    said = run("tierfs", "run", saved.path, "--", "sh", "-c", "echo started >&2").stderr
    assert said.index("held back model.bin") < said.index("tierfs restore") < said.index("started")
    assert (saved.path / "model.bin").read_bytes() == NEW


def test_an_older_tierfs_run_may_leave_with_its_second_request(mount):
    with RawClient(mount) as client:
        assert client.ask("run")["read_only"] is False
        assert client.ask("leave", flushed=True) == {"unmount": False}
