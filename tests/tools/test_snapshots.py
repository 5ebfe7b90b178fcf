"""`tierfs snapshot` and `on_flush`."""

import contextlib
import errno
import json
import mmap
import os
import shutil
import sqlite3
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.cuda.raw_client import RawClient
from tests.support.mounts import BIN, has_exited, run, wait_until
from tests.support.users import ALICE, Sandbox

NAMES = ("model.bin", "optimizer.bin")


def save(folder, step, size=300_000):
    folder.mkdir(exist_ok=True)
    for name in NAMES:
        (folder / name).write_bytes(bytes([step]) * size)


def steps_in(folder):
    return [step for name in NAMES for step in set((folder / name).read_bytes())]


@contextlib.contextmanager
def snapshot(path):
    words = [BIN / "tierfs", "snapshot", path, "--", "sh", "-c", 'echo "$0"; cat', "{}"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as command:
        yield Path(os.fsdecode(command.stdout.readline().rstrip(b"\n")))


@pytest.mark.parametrize("is_flushed", [False, True])
def test_a_view_stays_still_through_saves_flushes_and_restarts(mount, is_flushed):
    job = mount.path / "job"
    save(job, 1)
    if is_flushed:
        mount.flush()
    written = mount.status()["flushed_bytes"]
    with snapshot(job) as view:
        assert mount.status()["flushed_bytes"] == written
        assert os.listdir(mount.path) == ["job"]
        for step, blow in enumerate([mount.restart, mount.flush, mount.upgrade] * 3, 2):
            save(job, step)
            blow()
        shutil.rmtree(job)
        mount.flush()
        mount.restart()
        assert steps_in(view) == [1, 1]
    wait_until(lambda: not view.exists(), "the view is gone")
    wait_until(lambda: not list(mount.disk.glob(".tierfs/views/*")), "its links are gone")


def test_a_view_can_be_read_in_every_way_and_changed_in_none(mount, tmp_path):
    job = mount.path / "job"
    save(job, 7)
    (job / "many").mkdir()
    for number in range(700):
        (job / "many" / f"{number}\udcff").touch()
    (job / "last").symlink_to("model.bin")
    with snapshot(mount.path) as top:
        view = top / "job"
        run("cp", "-a", view, tmp_path / "copy")
        run("diff", "-r", "--no-dereference", job, tmp_path / "copy")
        shutil.copyfile(view / "last", job / "again")
        assert (job / "again").read_bytes() == (job / "model.bin").read_bytes()
        with (
            open(view / "model.bin", "rb") as file,
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as mapped,
        ):
            assert mapped[-1] == 7
        model = view / "model.bin"
        for change in (
            lambda: model.write_bytes(b""),
            lambda: model.open("r+b"),
            lambda: (view / "new").touch(),
            lambda: (view / "new").mkdir(),
            lambda: model.rename(job / "stolen"),
            lambda: (job / "again").rename(view / "again"),
            lambda: os.link(model, job / "linked"),
            lambda: os.link(job / "again", view / "linked"),
            lambda: os.truncate(model, 0),
            lambda: os.setxattr(model, "user.a", b""),
            lambda: model.chmod(0o600),
            model.unlink,
            (view / "many").rmdir,
        ):
            with pytest.raises(OSError) as refusal:
                change()
            assert refusal.value.errno in (errno.EROFS, errno.EXDEV)
    assert mount.status()["restarts"] == 0


def test_each_copy_of_a_job_that_keeps_saving_is_one_whole_set(workspace, tmp_path):
    workspace.mount("flush=300ms")
    job, done = workspace.path / "job", threading.Event()
    save(job, 0, 4_000_000)

    def train():
        step = 0
        while not done.wait(0.01):
            # Without a mark, a stall as long as the grace would rightly end a save.
            with RawClient(workspace) as client:
                client.ask("mark", path=[])
                save(job, step := (step + 1) % 256, 4_000_000)
                client.ask("finish")

    trainer = threading.Thread(target=train)
    trainer.start()
    try:
        copies = [tmp_path / f"copy-{number}" for number in range(8)]
        for copy in copies:
            run("tierfs", "snapshot", job, "--", "rsync", "-a", "--bwlimit=40m", "{}/", copy)
    finally:
        done.set()
        trainer.join()
    sets = [steps_in(copy) for copy in copies]
    assert all(len(steps) == 2 and steps[0] == steps[1] for steps in sets), sets
    assert len({steps[0] for steps in sets}) > 1


def test_a_database_in_a_view_stays_as_it_was(mount, tmp_path):
    with contextlib.closing(sqlite3.connect(mount.path / "study.db", isolation_level=None)) as live:
        live.execute("CREATE TABLE trials (number)")
        live.execute("INSERT INTO trials VALUES (1)")
        with snapshot(mount.path / "study.db") as view:
            live.execute("UPDATE trials SET number = 2")
            shutil.copy(view, tmp_path / "copy.db")
    assert run("sqlite3", tmp_path / "copy.db", "SELECT number FROM trials").stdout == "1\n"


def test_snapshot_gives_the_commands_status_or_its_own(mount, tmp_path):
    def status(path, *command):
        return run("tierfs", "snapshot", path, "--", *command, check=False).returncode

    assert status(mount.path, "sh", "-c", "exit 7") == 7
    assert status(mount.path, "no-such-program") == 127
    assert status(mount.path / "absent", "true") == status(tmp_path, "true") == 125
    assert status(mount.path) == 2


# It copies the view, once the test lets it, and fails while told to.
UPLOADER = """
import os, pathlib, shutil, sys, time
pathlib.Path("started").write_text(str(os.getpid()))
while os.path.exists("wait"):
    time.sleep(0.01)
if os.path.exists("fail"):
    sys.exit("the bucket is full")
shutil.copytree(sys.argv[1].removeprefix("$from;"), f"copy-{time.monotonic_ns()}")
"""


@pytest.fixture
def uploads(tmp_path):
    """The command's working directory, with its config file."""
    folder = tmp_path / "uploads"
    folder.mkdir()
    words = json.dumps([sys.executable, "-c", UPLOADER, "$from;{}"])
    (folder / "config.toml").write_text(f"on_flush = {words}\n")
    (folder / "config.toml").chmod(0o644)
    return folder


def uploaded(folder):
    return [steps_in(copy / "job") for copy in sorted(folder.glob("copy-*"))]


def await_start(folder):
    started = folder / "started"
    pid = int(wait_until(lambda: started.exists() and started.read_text(), "it has started"))
    started.unlink()
    return pid


def test_on_flush_delays_no_flush_and_skips_to_the_newest(workspace, uploads):
    (uploads / "wait").touch()
    workspace.mount(f"config={uploads}/config.toml")
    for step in range(1, 5):
        save(workspace.path / "job", step)
        workspace.flush()
        if step == 1:
            await_start(uploads)
    assert not (uploads / "started").exists()
    assert workspace.status()["on_flush"]["behind_seconds"] > 0
    assert "behind, and running" in run("tierfs", "status", workspace.path).stdout
    (uploads / "wait").unlink()
    workspace.unmount()
    assert uploaded(uploads) == [[1, 1], [4, 4]]


def test_on_flush_is_retried_and_status_says_why(mount, uploads):
    (uploads / "fail").touch()
    run("tierfs", "set", mount.path, f"config={uploads}/config.toml")
    save(mount.path / "job", 1)
    mount.flush()
    wait_until(lambda: mount.status()["on_flush"]["error"], "it has failed")
    assert "exited with 1: the bucket is full" in run("tierfs", "status", mount.path).stdout
    (uploads / "fail").unlink()
    wait_until(lambda: mount.status()["on_flush"]["runs"], "it has succeeded")
    assert mount.status()["on_flush"]["error"] is None
    assert uploaded(uploads) == [[1, 1]]
    run("tierfs", "set", mount.path, "on_flush=off")
    assert mount.status()["on_flush"] is None


def test_a_successor_ends_the_last_daemons_command_and_runs_it_again(workspace, uploads):
    (uploads / "wait").touch()
    workspace.mount(f"config={uploads}/config.toml")
    save(workspace.path / "job", 1)
    workspace.flush()
    first = os.pidfd_open(await_start(uploads))
    workspace.restart()
    await_start(uploads)
    assert has_exited(first)
    os.close(first)
    (uploads / "wait").unlink()
    workspace.unmount()
    assert uploaded(uploads) == [[1, 1]]


@pytest.mark.parametrize("fails", [False, True])
def test_run_waits_for_the_last_one(workspace, uploads, tmp_path, fails):
    save(tmp_path / "job", 3)
    if fails:
        (uploads / "fail").touch()
    options = f"ramdir={workspace.ramdir},config={uploads}/config.toml"
    command = ["cp", "-r", tmp_path / "job", workspace.path]
    done = run("tierfs", "run", workspace.path, "-o", options, "--", *command, check=False)
    assert (done.returncode, uploaded(uploads)) == ((125, []) if fails else (0, [[3, 3]]))
    assert ("the bucket is full" in done.stderr) == fails
    assert steps_in(workspace.disk / "job") == [3, 3]


@pytest.mark.parametrize(
    ("mode", "value", "cause"),
    [
        (0o664, '["true"]', "others can write"),
        (0o646, '["true"]', "others can write"),
        (0o644, '"rclone sync {} remote:"', "takes a list"),
        (0o644, '["sleep", 1]', "in quotes"),
    ],
)
def test_a_command_is_refused_unless_it_is_a_list_in_a_private_file(
    mount, tmp_path, mode, value, cause
):
    config = tmp_path / "config.toml"
    config.write_text(f"on_flush = {value}\n")
    config.chmod(mode)
    for words in (["tierfs", "set", mount.path], ["mount.tierfs", tmp_path / "other", "-o"]):
        assert cause in run(*words, f"config={config}", check=False).stderr


def test_the_command_runs_as_the_owner_with_the_owners_umask(ramdir):
    with contextlib.closing(Sandbox(ramdir)) as sandbox:
        script = """
        umask 027
        mkdir workspace/out
        echo 'on_flush = ["sh", "-c", "id -u >$0/id; umask >>$0/id", "'"$1"'"]' >workspace/c.toml
        tierfs run workspace -o "$OPTIONS,config=workspace/c.toml" -- touch workspace/out/a
        """
        sandbox.shell(ALICE, f"set -- {ramdir}\n{script}")
    assert (ramdir / "id").read_text().split() == [str(ALICE), "0027"]
