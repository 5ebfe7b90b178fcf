"""tierfs mark: a command as one save."""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import threading

import pytest

from tests.cuda.raw_client import RawClient
from tests.safety.files import held_back
from tests.support.mounts import BIN, TIMEOUT, run, wait_until
from tests.support.users import ALICE, BOB, Sandbox

ENVIRONMENT = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}


@pytest.fixture
def job(mount):
    """A folder whose two files are on disk, beside another job's."""
    for folder in ("job", "other"):
        (mount.path / folder).mkdir()
        for name in "ab":
            (mount.path / folder / name).write_text("1\n")
    mount.flush()
    return mount.path / "job"


def on_disk(mount, folder="job"):
    return "".join((mount.disk / folder / name).read_text().strip() for name in "ab")


def mark(folder, script, *path):
    words = ("tierfs", "mark", *path, "--", "sh", "-ec", script)
    return run(*words, cwd=folder, env=ENVIRONMENT, check=False)


@contextlib.contextmanager
def marking(folder, script, *path):
    """Yields once the script has printed a line. Its `read` waits for a line on stdin."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words = [BIN / "tierfs", "mark", *path, "--", "sh", "-ec", script]
    with subprocess.Popen(words, cwd=folder, text=True, **pipes) as command:
        try:
            assert select.select([command.stdout], [], [], TIMEOUT)[0]
            assert command.stdout.readline()
            yield command
        finally:
            command.kill()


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


@pytest.mark.parametrize("path", [(), (".",)], ids=["process", "folder"])
@pytest.mark.parametrize(("end", "status"), [("exit 7", 7), ("kill -KILL $$", 137)])
def test_a_failed_command_is_held_back_until_a_save_replaces_it(mount, job, path, end, status):
    done = mark(job, f"echo 2 > a; {end}", *path)
    assert done.returncode == status
    assert "held back" in done.stderr
    mount.flush()
    assert (on_disk(mount), held_back(mount)) == ("11", ["job/a"])

    assert mark(job, "echo 3 > a; echo 3 > b", *path).returncode == 0
    mount.flush()
    assert (on_disk(mount), held_back(mount)) == ("33", [])


KILLED_RANK = """
import os, sys
os.write(os.open(sys.argv[1], os.O_WRONLY | os.O_CREAT | os.O_TRUNC), bytes([1]) * (1 << 20))
os.kill(os.getpid(), 9)
"""


def die_writing(mount, path):
    assert run(sys.executable, "-c", KILLED_RANK, mount.path / path, check=False).returncode == -9
    wait_until(lambda: path in held_back(mount), "its death is noticed")


def let_it_fail(mount, command, kills_mount):
    if kills_mount:
        mount.kill()
    command.communicate("\n", TIMEOUT)
    if kills_mount:
        mount.mount()


@pytest.mark.parametrize("fragment", ["b", "removed.tmp"])
@pytest.mark.parametrize("end", ["fail", "kill_mount", "kill_daemon_and_marker"])
def test_a_mark_that_fails_after_one_writer_died_holds_back_the_others(mount, job, fragment, end):
    with marking(job, "echo; read line; exit 1", ".") as command:
        (job / "a").write_text("2\n")
        die_writing(mount, f"job/{fragment}")
        (job / "removed.tmp").unlink(missing_ok=True)
        if end == "kill_daemon_and_marker":
            mount.signal(signal.SIGSTOP)
            command.kill()
            command.wait(TIMEOUT)
            mount.restart()
        else:
            let_it_fail(mount, command, kills_mount=end == "kill_mount")
    mount.flush(check=False)
    assert on_disk(mount) == "11"
    assert "job/a" in held_back(mount)


@pytest.mark.parametrize("folder", ["job", "other"])
@pytest.mark.parametrize("has_died", [True, False])
def test_what_a_failed_mark_removed_stays_until_the_next_whole_save(mount, job, folder, has_died):
    with marking(mount.path, "echo; read line; exit 1", ".") as command:
        (job / "new").write_text("2\n")
        if has_died:
            die_writing(mount, "job/fragment")
        (mount.path / folder / "a").unlink()
        command.communicate("\n", TIMEOUT)
    mount.flush(check=False)
    assert on_disk(mount, folder) == "11"
    assert not (mount.disk / "job/new").exists()

    again = "echo 3 > new; head -c 1M /dev/zero | tr '\\0' 3 > fragment"
    assert mark(job, again, ".").returncode == 0
    mount.flush()
    assert held_back(mount) == []
    assert not (mount.disk / folder / "a").exists()


@pytest.mark.parametrize("kills_mount", [False, True])
def test_a_link_that_is_moved_after_a_writer_died_fails_with_the_mark(mount, job, kills_mount):
    (job / "latest").symlink_to("a")
    mount.flush()
    with marking(job, "echo; read line; exit 1", ".") as command:
        die_writing(mount, "job/new")
        run("ln", "-sfn", "new", job / "latest")
        let_it_fail(mount, command, kills_mount)
    mount.flush(check=False)
    assert os.readlink(mount.disk / "job/latest") == "a"


def test_a_small_save_takes_a_name_that_a_failed_mark_removed(mount, job):
    assert mark(job, "rm a; head -c 1M /dev/urandom > new; exit 1", ".").returncode == 1
    assert mark(job, "echo 2 > a", ".").returncode == 0
    mount.flush()
    assert (on_disk(mount), held_back(mount)) == ("21", ["job/new"])


def test_a_fragment_does_not_take_a_name_that_a_failed_mark_removed(mount, job):
    model = job / "model.pt"
    model.write_bytes(bytes([1]) * (1 << 20))
    mount.flush()
    assert mark(job, "rm model.pt; exit 1", ".").returncode == 1
    model.write_bytes(b"")
    mount.flush(check=False)
    model.unlink()
    mount.flush(check=False)
    assert (mount.disk / "job/model.pt").stat().st_size == 1 << 20


def test_a_failed_mark_does_not_take_the_bytes_of_an_earlier_save(mount, job):
    assert mark(job, "echo 2 > a; echo 2 > b", ".").returncode == 0
    assert mark(job, "chmod 600 a; exit 1", ".").returncode == 1
    mount.flush()
    assert (on_disk(mount), held_back(mount)) == ("22", [])


def test_killing_the_marker_abandons_the_save_though_its_command_lives(mount, job):
    with marking(job, "echo 2 > a; echo; read line") as command:
        command.kill()
        command.wait(TIMEOUT)
        mount.flush()
        assert (on_disk(mount), held_back(mount)) == ("11", ["job/a"])


def test_an_unmount_abandons_the_save(mount, job):
    with marking("/", f"echo 2 > {job}/a; echo; read line") as command:
        mount.unmount(check=False)
        command.communicate("\n", TIMEOUT)
    assert on_disk(mount) == "11"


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
