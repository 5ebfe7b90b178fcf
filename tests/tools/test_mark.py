"""tierfs mark: a command as one save."""

import contextlib
import json
import os
import signal
import socket
import sys
import threading

import pytest

from tests.cuda.raw_client import RawClient
from tests.safety.files import held_back
from tests.support.mounts import TIMEOUT, run, wait_until
from tests.support.users import ALICE, BOB, Sandbox
from tests.tools.marks import mark, marking, on_disk


@pytest.mark.parametrize("path", [(), (".",)], ids=["process", "folder"])
def test_no_flush_falls_inside_a_mark_and_other_jobs_go_on(mount, job, path):
    run("tierfs", "set", mount.path, "flush=100ms")
    with marking(job, "echo 2 > a; echo; read line; echo 2 > b", *path) as command:
        for step in "23":
            (mount.path / "other/a").write_text(step)
            wait_until(lambda step=step: on_disk(mount, "other")[0] == step, "the other is flushed")
        assert on_disk(mount) == "11"
        command.communicate("\n", TIMEOUT)
        assert command.returncode == 0
    wait_until(lambda: on_disk(mount) == "22", "the save is flushed")


def test_without_a_path_it_covers_descendants_and_nobody_else(mount, job):
    in_thread = (
        "import pathlib, threading;"
        "threading.Thread(target=pathlib.Path('a').write_text, args=('2',)).start()"
    )
    # The pipe ends when the orphan has written, which it does once its parent is gone.
    orphan = "sh -c '(while kill -0 $$ 2>&-; do :; done; exec 3>&1; echo 2 > b) &' | cat"
    script = f'{sys.executable} -c "{in_thread}"; {orphan}; echo; read line; exit 1'
    with marking(job, script) as command:
        (mount.path / "other/a").write_text("2")
        command.communicate("\n", TIMEOUT)
    mount.flush()
    assert sorted(held_back(mount)) == ["job/a", "job/b"]
    assert (on_disk(mount), on_disk(mount, "other")) == ("11", "21")


def test_without_a_path_it_covers_every_mount(mount, job, tmp_path, make_mount):
    (tmp_path / "second").mkdir()
    (second := make_mount(tmp_path / "second")).mount()
    mark(tmp_path, f"echo 2 > {job}/a; echo 2 > second/new; exit 1")
    assert (held_back(mount), held_back(second)) == (["job/a"], ["new"])


@pytest.mark.parametrize("path", ["job", "job/", "./other/../job", "job/b", "job/not/yet", "link"])
def test_with_a_path_it_covers_that_folder_whoever_writes(mount, job, path):
    (mount.path / "link").symlink_to("job")
    with marking(mount.path, "echo 2 > other/a; echo; read line; exit 1", path) as command:
        (job / "a").write_text("2")
        command.communicate("\n", TIMEOUT)
    mount.flush()
    assert held_back(mount) == ["job/a"]
    assert (on_disk(mount), on_disk(mount, "other")) == ("11", "21")


def test_a_folder_may_have_any_name(mount):
    (folder := mount.path / os.fsdecode(b"[a, b]\n\xff")).mkdir()
    mount.flush()
    mark(mount.path, "cd ./*a*; echo 1 > a; echo 1 > ../a; exit 1", folder.name)
    assert held_back(mount) == [r"[a, b]\x0a\xff/a"]


def test_an_inner_mark_that_finishes_does_not_end_the_outer(mount, job):
    mark(job, "tierfs mark -- sh -c 'echo 2 > a'; exit 1")
    mount.flush()
    assert (on_disk(mount), held_back(mount)) == ("11", ["job/a"])


def test_an_inner_mark_that_fails_fails_the_outer_which_says_so(mount, job):
    done = mark(job, "echo 2 > a; tierfs mark -- sh -c 'echo 2 > b; exit 1' || echo 3 > b")
    assert done.returncode == 0 and "the whole save is held back" in done.stderr
    mount.flush()
    assert (on_disk(mount), sorted(held_back(mount))) == ("11", ["job/a", "job/b"])
    assert run("tierfs", "restore", job).stdout.startswith("restored the savepoint")
    assert [(job / name).read_text() for name in "ab"] == ["1\n"] * 2


def test_a_signal_is_passed_on_and_a_save_that_answers_it_counts(mount, job):
    script = "trap 'echo 2 > b; exit 0' TERM; echo 2 > a; echo; read line"
    with marking(job, script) as command:
        command.terminate()
        assert command.wait(TIMEOUT) == 0
    mount.flush()
    assert on_disk(mount) == "22"


def test_words_reach_the_command_as_they_are(job):
    words = ["", "a b", "$HOME;x", "[1,2]", "--", "--help", "status"]
    done = run("tierfs", "mark", job, "--", "printf", r"%s\n", *words)
    assert (done.stdout.splitlines(), done.stderr) == (words, "")


@pytest.mark.parametrize(
    ("words", "status"),
    [("", 2), ("true", 2), (". --", 2), (". . -- true", 2), (". -- absent", 127), (". -- /", 126)],
)
def test_its_own_failures_have_their_own_status(tmp_path, words, status):
    assert run("tierfs", "mark", *words.split(), cwd=tmp_path, check=False).returncode == status


def test_off_a_mount_the_command_runs_and_stderr_says_so(tmp_path):
    done = mark(tmp_path, "echo ran; exit 3", "new")
    assert (done.returncode, done.stdout) == (3, "ran\n")
    assert done.stderr == (
        f"tierfs: the save is not marked: {tmp_path}/new is not inside a tierfs mount\n"
    )


def test_a_user_marks_only_the_mounts_that_are_theirs(ramdir):
    with contextlib.closing(Sandbox(ramdir)) as sandbox:
        sandbox.mount(ALICE)
        done = sandbox.shell(BOB, "tierfs mark -- echo ran")
        assert done.stdout == "ran\n"
        assert done.stderr == "tierfs: the save is not marked: no tierfs is mounted\n"
        done = sandbox.shell(BOB, "tierfs mark workspace -- echo ran")
        assert done.stdout == "ran\n"
        assert "permission denied" in done.stderr
        sandbox.shell(ALICE, "tierfs mark -- sh -c 'echo 1 > workspace/a; exit 1' || true")
        assert [held["path"] for held in sandbox.adopt(ALICE, "workspace")["held_back"]] == ["a"]


def test_a_dead_or_an_older_daemon_does_not_stop_the_command(mount, tmp_path):
    device = mount.path.stat().st_dev
    mount.kill()
    done = mark(tmp_path, "echo ran", mount.path)
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert "has died" in done.stderr

    def answer_as_an_older_daemon():
        with listener.accept()[0] as client:
            client.recv(4096)
            client.sendall(json.dumps({"error": "unknown command"}).encode() + b"\n")

    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(TIMEOUT)
        listener.bind(f"\0tierfs/{os.major(device)}:{os.minor(device)}/older")
        listener.listen()
        (daemon := threading.Thread(target=answer_as_an_older_daemon)).start()
        done = mark(tmp_path, "echo ran", mount.path)
        daemon.join()
    assert (done.returncode, done.stdout) == (0, "ran\n")
    assert done.stderr == f"tierfs: the save is not marked on {mount.path}: unknown command\n"


def test_a_daemon_that_answers_late_delays_the_command_and_still_hears_the_end(mount, job):
    mount.signal(signal.SIGSTOP)
    with marking("/", f"echo; read line; echo 2 > {job}/a") as command:
        mount.signal(signal.SIGCONT)
        assert "does not answer" in command.communicate("\n", TIMEOUT)[1]
        assert command.returncode == 0
    mount.flush()
    assert (on_disk(mount), held_back(mount)) == ("21", [])


@pytest.mark.parametrize("path", ["job", None, [0], list(b"absent"), list(b"job/a"), list(b"..")])
def test_a_mark_with_a_bad_path_is_refused(mount, job, path):
    with RawClient(mount) as client:
        assert "error" in client.ask("mark", path=path)
        (job / "a").write_text("2")
    mount.flush()
    assert on_disk(mount) == "21"


@pytest.mark.parametrize("line", [b'{"command": "mark"}', b'{"command": 7}', b"finish"])
def test_only_finish_finishes_a_mark(mount, job, line):
    with RawClient(mount) as client:
        assert client.ask("mark") == {}
        (job / "a").write_text("2")
        assert "abandoned" in client.send(line)["error"]
        assert held_back(mount) == ["job/a"]
