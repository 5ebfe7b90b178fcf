"""tierfs run DIR -- COMMAND > DIR/train.log: the shell opens the log before there is a mount."""

import os
import subprocess
import sys
import zipfile

import pytest

from tests.support.mounts import BIN, TIMEOUT, is_mounted, run, wait_until

# Writes lines to a descriptor, and after each waits until the mount shows it, as `tail -f` would.
FOLLOWER = """
import os, sys, time
descriptor, path = int(sys.argv[1]), sys.argv[2]
while not os.path.exists(path):
    time.sleep(0.01)
with open(path, "rb", buffering=0) as log:
    for line in (b"1\\n", b"2\\n", b"3\\n"):
        os.write(descriptor, line)
        seen, deadline = b"", time.monotonic() + 20
        while not seen.endswith(line):
            assert time.monotonic() < deadline, "the log froze"
            time.sleep(0.01)
            seen += log.read()
"""


def script_words(workspace, script, options=""):
    """In the script, `$JOB COMMAND` is a run on the workspace."""
    options = f"flush=never,idle=never,ram=64M,ramdir={workspace.ramdir},{options}"
    variables = {"PATH": f"{BIN}:{os.environ['PATH']}", "D": workspace.path}
    variables |= {"PYTHON": sys.executable, "FOLLOWER": FOLLOWER}
    variables["JOB"] = f"tierfs run {workspace.path} -o {options} --"
    words = ["bash", "-e", "-o", "pipefail", "-c", script]
    return ["env", *(f"{name}={value}" for name, value in variables.items()), *words]


def shell(workspace, script, options=""):
    done = run(*script_words(workspace, script, options), cwd=workspace.path.parent)
    assert done.stderr == ""
    assert not is_mounted(workspace.path)
    assert not list(workspace.path.rglob("*conflict*"))


@pytest.mark.parametrize(
    ("descriptor", "redirection", "kept"),
    [
        (1, "> $L", ""),
        (1, ">> $L", "0\n"),
        (2, "2> $L", ""),
        (2, "> $L 2>&1", ""),
        (7, "7> $L", ""),
        (1, "| tee $L", ""),
        (2, "2>&1 | cat | tee -a $L", "0\n"),
    ],
)
def test_the_log_is_live_and_whole(workspace, descriptor, redirection, kept):
    log = workspace.path / "logs/train.log"
    log.parent.mkdir()
    if kept or "tee" not in redirection:
        log.write_text("0\n")
    job = f'$JOB "$PYTHON" -c "$FOLLOWER" {descriptor} $L {redirection}'
    shell(workspace, f'cd "$D"; L=logs/train.log; {job}')
    assert log.read_text() == kept + "1\n2\n3\n"


def test_a_new_reader_sees_each_line_at_once(workspace):
    check = 'for i in $(seq 50); do echo $i; test $(wc -l < "$D/log") = $i; done'
    shell(workspace, f"$JOB sh -ec '{check}' > $D/log")


def test_a_log_stays_live_when_it_is_rotated(workspace):
    rotate = 'cd "$D"; echo 1; mv log old; echo new > log; echo 2; test $(wc -l < old) = 2'
    shell(workspace, f"$JOB sh -ec '{rotate}' > $D/log")


def test_the_shell_the_command_and_tierfs_write_in_order(workspace):
    (workspace.path / "state.json").write_text("{}")
    command = 'echo out; cat "$D/log" > /dev/null; echo err >&2; printf { > "$D/state.json"'
    shell(workspace, f"exec > $D/log 2>&1; echo before; $JOB sh -c '{command}'; echo after")
    before, out, err, own, after = (workspace.path / "log").read_text().splitlines()
    assert (before, out, err, after) == ("before", "out", "err", "after")
    assert own.startswith("tierfs: held back state.json")


def test_a_command_may_seek_in_its_output(workspace):
    program = "import sys, zipfile as z; z.ZipFile(sys.stdout.buffer, 'w').writestr('step', '1')"
    shell(workspace, f'$JOB "$PYTHON" -c "{program}" > $D/out.zip')
    with zipfile.ZipFile(workspace.path / "out.zip") as archive:
        assert archive.read("step") == b"1"


@pytest.mark.parametrize(
    ("change", "name"),
    [("chmod 600 a/log", "a/log"), ("mv a/log a/old", "a/old"), ("mv a b", "b/log")],
)
def test_a_flush_takes_a_change_to_the_log_for_no_conflict(workspace, change, name):
    (workspace.path / "a").mkdir()
    command = f"echo 1; {change}; echo 2; tierfs flush-now >/dev/null; echo 3"
    shell(workspace, f"cd $D; $JOB sh -ec '{command}' > a/log")
    assert (workspace.path / name).read_text() == "1\n2\n3\n"


def test_the_mirror_gets_the_log(workspace, tmp_path):
    (tmp_path / "mirror").mkdir()
    command = "echo 1; tierfs flush-now $D >/dev/null; echo 2"
    shell(workspace, f"$JOB sh -ec '{command}' > $D/log", f"mirror={tmp_path}/mirror")
    assert (tmp_path / "mirror/log").read_text() == "1\n2\n"


def test_a_tee_that_opens_its_log_on_the_mount_does_not_keep_it_busy(workspace):
    command = 'echo; until test -e "$D/log"; do sleep 0.01; done; echo 1'
    shell(workspace, f"$JOB sh -c '{command}' | (read started; exec tee $D/log)")
    assert (workspace.path / "log").read_text() == "1\n"


def test_a_log_on_an_earlier_runs_mount_does_not_keep_it_busy(workspace):
    (workspace.path / "state.json").write_text("{}")
    log = workspace.path / "log"
    with subprocess.Popen(script_words(workspace, "$JOB cat"), stdin=subprocess.PIPE) as first:
        wait_until(lambda: is_mounted(workspace.path), "it is mounted")
        command = 'echo 1; cat; printf { > "$D/state.json"'
        words = script_words(workspace, f"exec tierfs run $D -- sh -c '{command}' > {log} 2>&1")
        wait_until((workspace.path / ".tierfs-tmp").exists, "the first run has joined")
        workspace.watch_daemon()
        with subprocess.Popen(words, stdin=subprocess.PIPE) as second:
            wait_until(lambda: log.exists() and log.read_text(), "the second command runs")
            for job in (first, second):
                job.communicate(timeout=TIMEOUT)
    assert (first.returncode, second.returncode) == (0, 0)
    assert not is_mounted(workspace.path)
    line, own = log.read_text().splitlines()
    assert line == "1"
    assert own.startswith("tierfs: held back state.json")
