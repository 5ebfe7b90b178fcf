"""tierfs run: mount, run, flush, unmount."""

import contextlib
import os
import select
import signal
import subprocess
import sys

import pytest

from tests.support.mounts import BIN, TIMEOUT, is_mounted, run, wait_until
from tests.support.tiers import small_disk
from tests.support.users import ALICE, Sandbox
from tests.support.writers import MIB

ENVIRONMENT = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"}


def command(workspace, script, options=""):
    options = f"flush=never,idle=never,ram=64M,ramdir={workspace.ramdir},{options}"
    return [BIN / "tierfs", "run", workspace.path, "-o", options, "--", "sh", "-ec", script]


def run_script(workspace, script, options=""):
    """It starts inside the directory."""
    words = command(workspace, script, options)
    return run(*words, cwd=workspace.path, env=ENVIRONMENT, check=False)


@contextlib.contextmanager
def started(workspace, script):
    """Yields once the script has printed a line. Its `read` waits until stdin is closed."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words = command(workspace, script)
    with subprocess.Popen(words, cwd=workspace.path, env=ENVIRONMENT, text=True, **pipes) as job:
        try:
            assert select.select([job.stdout], [], [], TIMEOUT)[0]
            assert job.stdout.readline()
            workspace.watch_daemon()
            yield job
        finally:
            job.kill()


def assert_ended_with(workspace, **files):
    assert not is_mounted(workspace.path)
    assert list(workspace.ramdir.iterdir()) == []
    found = {p.name: p.read_text() for p in workspace.path.iterdir() if p.name != ".tierfs"}
    assert found == files


def test_started_inside_it_saves_to_ram_and_flushes_at_the_end(workspace):
    done = run_script(workspace, f"echo 1 > model; test ! -e {workspace.disk}/model; echo out")
    assert (done.returncode, done.stdout, done.stderr) == (0, "out\n", "")
    assert_ended_with(workspace, model="1\n")


@pytest.mark.parametrize(("end", "status"), [("exit 7", 7), ("kill -KILL $$", 137)])
def test_a_failed_command_gives_its_status_and_is_flushed(workspace, end, status):
    assert run_script(workspace, f"echo 1 > model; {end}").returncode == status
    assert_ended_with(workspace, model="1\n")


def test_words_reach_the_command_as_they_are(workspace):
    words = ["", "a b", "$HOME;x", "[1,2]", "-o", "--", "--help", "status", "'q'", "++"]
    done = run(*command(workspace, 'printf "%s\\n" "$@"'), "sh", *words)
    assert done.stdout.splitlines() == words


def test_its_own_failures_have_their_own_status(workspace, tmp_path):
    head = command(workspace, "")[:-3]
    assert run(*head, "no-such-program", check=False).returncode == 127
    assert run(*head, tmp_path, check=False).returncode == 126
    assert run(*head, check=False).returncode == 2
    assert run(*head[:-1], "true", check=False).returncode == 2
    refused = run_script(workspace, "touch ran", "flsuh=1s")
    assert refused.returncode == 125
    assert "did you mean 'flush'" in refused.stderr
    assert_ended_with(workspace)


def test_a_missing_directory_is_created_with_its_parents(workspace):
    words = command(workspace, "echo 1 > runs/first/model; tierfs status runs/first")
    words[2] = "runs/first/"
    done = run(*words, cwd=workspace.path, env=ENVIRONMENT)
    assert done.stdout.startswith(str(workspace.path / "runs/first"))
    assert (workspace.path / "runs/first/model").read_text() == "1\n"


@pytest.mark.parametrize("daemon", ["alive", "dead"])
def test_a_missing_directory_is_created_inside_a_mount(mount, daemon):
    if daemon == "dead":
        mount.kill()
    words = command(mount, f"echo 1 > {mount.path}/runs/first/model")
    words[2] = mount.path / "runs/first"
    run(*words)
    assert (mount.disk / "runs/first/model").read_text() == "1\n"


def test_a_directory_that_cannot_be_created_is_named(workspace):
    (workspace.path / "link").symlink_to("absent/target")
    done = run("tierfs", "run", workspace.path / "link/new", "--", "true", check=False)
    assert done.returncode == 125
    assert f"cannot create {workspace.path}/link/new" in done.stderr


def test_tmpdir_is_never_flushed_whatever_the_rules_say(workspace, tmp_path):
    (tmp_path / "rules.toml").write_text('[[rule]]\nmatch = "*"\ntier = "disk"\n')
    done = run_script(
        workspace,
        f"""echo a > "$TMPDIR/a"; tierfs set config={tmp_path}/rules.toml
        echo b > "$TMPDIR/b"; sync "$TMPDIR/b"; tierfs flush-now
        test ! -e {workspace.disk}/.tierfs-tmp; mv "$TMPDIR/a" model""",
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert_ended_with(workspace, model="a\n")


def test_sockets_fit_in_the_tmpdir_of_a_long_path(tmp_path, make_mount):
    (tmp_path / ("long" * 30)).mkdir()
    workspace = make_mount(tmp_path / ("long" * 30))
    program = (
        "import multiprocessing.connection as c, os;"
        "l = c.Listener(); c.Client(l.address);"
        "print(os.stat(l.address).st_dev == os.stat('.').st_dev)"
    )
    done = run_script(workspace, f'{sys.executable} -c "{program}"')
    assert (done.stdout, done.stderr) == ("True\n", "")
    assert_ended_with(workspace)


def test_it_says_what_was_held_back(workspace):
    (workspace.path / "state.json").write_text("{}")
    done = run_script(workspace, "printf '{\"step' > state.json")
    assert done.stderr.count("held back state.json") == 1
    assert_ended_with(workspace, **{"state.json": "{}"})


def test_a_signal_to_the_whole_job_lets_the_command_save_once_more(workspace):
    script = "trap 'echo 2 > model; exit 3' TERM; echo 1 > model; echo; read line"
    with started(workspace, script) as job:
        workspace.signal(signal.SIGTERM)
        wait_until((workspace.disk / "model").exists, "the daemon has flushed")
        job.terminate()
        assert job.wait(TIMEOUT) == 3
    assert_ended_with(workspace, model="2\n")


@pytest.mark.parametrize("name", ["HUP", "INT", "QUIT", "USR1", "USR2", "ALRM"])
def test_the_daemon_outlasts_every_other_signal_that_is_passed_on(workspace, name):
    number = signal.Signals[f"SIG{name}"]
    if signal.getsignal(number) == signal.SIG_IGN:
        pytest.skip("the tests were started with this signal ignored")
    with started(workspace, f"trap 'echo 2 > model; exit 3' {name}; echo; read line") as job:
        workspace.signal(number)
        job.send_signal(number)
        assert job.wait(TIMEOUT) == 3
    assert_ended_with(workspace, model="2\n")


def test_the_option_foreground_does_not_keep_the_command_from_starting(workspace):
    assert run_script(workspace, "echo 1 > model", "foreground").returncode == 0
    assert_ended_with(workspace, model="1\n")


def test_a_mounted_directory_is_flushed_and_stays_mounted(mount):
    done = run_script(mount, 'echo 1 > model; echo 2 > "$TMPDIR/x"')
    assert done.returncode == 0
    assert "mounted already" in done.stderr
    assert (mount.disk / "model").read_text() == "1\n"
    assert is_mounted(mount.path)
    assert os.listdir(mount.path) == ["model"]


def test_the_last_of_two_runs_unmounts(workspace):
    with (
        started(workspace, "echo; read line; echo 1 > a") as first,
        started(workspace, 'echo 2 > "$TMPDIR/b"; echo; read line; mv "$TMPDIR/b" b') as second,
    ):
        assert first.communicate("\n", TIMEOUT)[1] == ""
        assert (workspace.disk / "a").exists()
        second.communicate("\n", TIMEOUT)
        assert (first.returncode, second.returncode) == (0, 0)
    assert_ended_with(workspace, a="1\n", b="2\n")


def test_the_mount_waits_for_a_child_that_outlives_the_command(workspace):
    child = 'read line <&3; echo 2 > "$OLDPWD/late"'
    with started(workspace, f"echo 1 > model; cd /; exec 3<&0; echo; read go; ({child}) &") as job:
        print(file=job.stdin, flush=True)
        assert job.wait(TIMEOUT) == 0
        assert (workspace.disk / "model").exists()
        assert is_mounted(workspace.path)
        told = job.communicate("\n", TIMEOUT)[1]
        assert "  sh (pid" in told and "mount.tierfs (pid" not in told
        workspace.wait_for_exit()
    assert_ended_with(workspace, model="1\n", late="2\n")


def test_a_signal_to_the_whole_job_lets_a_trainer_outlast_its_script(workspace):
    trainer = "read line <&3; echo 2 > model; read line <&3"
    with started(workspace, f"exec 3<&0; ({trainer}) & echo 1 > model; echo; wait") as job:
        workspace.signal(signal.SIGTERM)
        job.terminate()
        assert job.wait(TIMEOUT) == 128 + signal.SIGTERM
        # By then the daemon has seen that the run is gone.
        with pytest.raises(AssertionError):
            wait_until(lambda: not is_mounted(workspace.path), "it is unmounted", timeout=2)
        print(file=job.stdin, flush=True)
        wait_until(lambda: (workspace.disk / "model").read_text() == "2\n", "it is flushed")
        assert is_mounted(workspace.path)
    workspace.wait_for_exit()
    assert_ended_with(workspace, model="2\n")


def test_the_mount_of_a_killed_run_is_flushed_before_it_ends_by_itself(workspace):
    with subprocess.Popen("cat", stdin=subprocess.PIPE, cwd=workspace.path):  # It is beneath it.
        script = 'yes | head -c 40M > model; echo 2 > "$TMPDIR/x"; echo; read line'
        with started(workspace, script):
            pass
        wait_until(lambda: not is_mounted(workspace.path), "it is unmounted")
        assert (workspace.path / "model").read_bytes() == b"y\n" * (20 * MIB)
    workspace.wait_for_exit()
    assert sorted(os.listdir(workspace.path)) == [".tierfs", "model"]
    assert list(workspace.ramdir.iterdir()) == []


def test_the_mount_of_a_killed_run_stays_until_a_flush_works(tmp_path, make_mount):
    with small_disk(tmp_path / "small", "3M") as disk:
        (disk / "workspace").mkdir()
        (disk / "filler").write_bytes(bytes(2 * MIB))
        workspace = make_mount(disk / "workspace")
        with started(workspace, "yes | head -c 2M > model; echo; read line"):
            pass
        wait_until(lambda: workspace.status()["errors"], "a flush has failed")
        (disk / "filler").unlink()
        workspace.wait_for_exit()
        assert not is_mounted(workspace.path)
        assert (workspace.path / "model").read_bytes() == b"y\n" * MIB


def test_a_signal_ends_the_wait_for_an_earlier_daemon(mount):
    with open(mount.path / "held", "w"):
        run("fusermount3", "-uz", mount.path)
        with subprocess.Popen(command(mount, "true"), stderr=subprocess.PIPE, text=True) as job:
            assert "waiting for the previous daemon" in job.stderr.readline()
            job.terminate()
            # The pipe ends only when the daemon that waits has gone too.
            assert job.communicate(timeout=TIMEOUT)[1] == ""
    assert job.returncode == 128 + signal.SIGTERM


def test_a_killed_daemon_fails_the_run_and_its_tmpdir_stays_scratch(workspace):
    with started(workspace, 'echo 1 > model; echo 2 > "$TMPDIR/x"; echo; read line') as job:
        workspace.kill()
        assert "has died" in job.communicate("\n", TIMEOUT)[1]
        assert job.returncode == 125
    workspace.mount()
    workspace.unmount()
    assert_ended_with(workspace, model="1\n")


def test_a_failed_flush_fails_the_run_and_keeps_the_mount(make_mount, ramdir):
    with contextlib.closing(Sandbox(ramdir)) as sandbox:
        sandbox.shell(0, f"mount -t tmpfs -o size=1m,uid={ALICE} none workspace")
        save = "head -c 2M /dev/urandom > workspace/model"
        script = f"tierfs run workspace -o \"$OPTIONS\" -- sh -c '{save}'"
        done = sandbox.shell(ALICE, script, check=False)
        assert sandbox.adopt(ALICE, "workspace")["dirty_bytes"] == 2 << 20
    assert done.returncode == 125
    assert "stays mounted" in done.stderr
