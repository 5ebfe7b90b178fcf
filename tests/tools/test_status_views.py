"""`tierfs status` with --watch and --prometheus, and its rows for the budget."""

import contextlib
import fcntl
import json
import os
import re
import select
import signal
import struct
import subprocess
import termios
import time
import unicodedata

import pytest

from tests.cuda.raw_client import RawClient
from tests.safety.files import save_and_flush, torch_zip
from tests.support.mounts import BIN, TIMEOUT, run, wait_until
from tests.support.writers import MIB, noise, stop

HOME, RED = "\x1b[H", "\x1b[1;31m"
RESTORE = "\x1b[?25h\x1b[?1049l"


class Watch:
    """`tierfs status --watch`, writing to a pty if it is given a size, and else to a pipe."""

    def __init__(self, mount, *flags, size=None, **variables):
        self.output, theirs = os.openpty() if size else os.pipe()
        if size:
            self._set_size(*size)
        self.process = subprocess.Popen(
            [BIN / "tierfs", "status", "--watch", "--interval=100ms", *flags],
            cwd=mount.path,
            stdout=theirs,
            stderr=theirs,
            env={"TERM": "xterm", "LANG": "C.UTF-8", **variables},
        )
        os.close(theirs)
        self._unread = b""

    def _set_size(self, columns, rows):
        fcntl.ioctl(self.output, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def resize(self, columns, rows):
        self._set_size(columns, rows)
        self.process.send_signal(signal.SIGWINCH)

    def read_through(self, text):
        deadline = time.monotonic() + TIMEOUT
        while text.encode() not in self._unread:
            left = deadline - time.monotonic()
            assert left > 0 and select.select([self.output], [], [], left)[0], self._unread[-2000:]
            part = os.read(self.output, 65536)
            assert part, self._unread[-2000:]
            self._unread += part
        before, _, self._unread = self._unread.partition(text.encode())
        return before.decode() + text

    def screen(self):
        """The lines of the next whole frame."""
        self.read_through(HOME)
        return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", self.read_through(HOME)).split("\r\n")

    def close(self):
        self.process.kill()
        self.process.wait(TIMEOUT)
        os.close(self.output)


@pytest.fixture
def watch(mount):
    with contextlib.ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            contextlib.closing(Watch(mount, *flags, **options))
        )


def hold_back(mount, name="model.pt"):
    save_and_flush(mount, name, torch_zip(1), torch_zip(2, written=2))


def cells(line):
    return sum(2 if unicodedata.east_asian_width(letter) == "W" else 1 for letter in line)


def test_the_live_view_charts_both_on_one_scale_and_names_the_busiest_file(mount, watch):
    view = watch(size=(80, 30))
    view.screen()
    view.process.send_signal(signal.SIGSTOP)  # So that it all falls into one bar.
    os.waitpid(view.process.pid, os.WUNTRACED)
    for step in range(4):
        (mount.path / "model.bin").write_bytes(noise(MIB, step))
    mount.flush()
    (mount.path / "model.bin").write_bytes(b"again")
    view.process.send_signal(signal.SIGCONT)
    view.read_through("a full bar is 4.0 MiB")
    lines = view.screen()
    at = {line[:23].strip(): number for number, line in enumerate(lines)}
    assert re.search(r"\[█+ +\] .* of 512 MiB", lines[at["RAM tier"]])
    assert "".join(lines[at["Absorbed"] - 3 : at["Absorbed"] + 1]).count("█") == 4
    assert "".join(lines[at["Flushed"] - 3 : at["Flushed"] + 1]).count("█") == 1
    assert lines[at["Busiest files"]].split()[2:] == ["4.0", "MiB", "model.bin"]


def test_the_live_view_fits_the_terminal_and_keeps_what_is_held_back_on_top(mount, watch):
    hold_back(mount, "模型" * 30 + "\x1b[2J\n.pt")
    view = watch(size=(80, 24))
    lines = view.screen()
    assert max(map(cells, lines)) <= 80
    assert all(line.isprintable() for line in lines)
    assert "HELD BACK" in lines[1]

    view.resize(30, 5)
    lines = wait_until(lambda: len(shown := view.screen()) == 5 and shown, "the view shrinks")
    assert max(map(cells, lines)) <= 30
    assert "HELD BACK" in lines[1]


def test_alarms_are_red_unless_no_color_is_set(mount, watch):
    hold_back(mount)
    assert RED in watch(size=(80, 24)).read_through("HELD BACK")
    assert RED not in watch(size=(80, 24), NO_COLOR="1").read_through("HELD BACK")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_restores_the_terminal_even_while_the_daemon_hangs(mount, watch, number):
    inherited = signal.signal(number, signal.SIG_DFL)  # A background job ignores SIGINT.
    view = watch(size=(80, 24))
    signal.signal(number, inherited)
    view.screen()
    mount.signal(signal.SIGSTOP)
    view.process.send_signal(number)
    view.read_through(RESTORE)
    assert view.process.wait(TIMEOUT) == -number


def test_a_pipe_gets_plain_frames_and_watching_does_not_keep_the_mount_busy(mount, watch):
    hold_back(mount)
    view = watch(LANG="C")
    for frame in (view.read_through("\n\n"), view.read_through("\n\n")):
        assert "HELD BACK" in frame
        assert frame.isascii()
        assert "\x1b" not in frame
    stop(mount)
    view.read_through(f"{mount.path} was unmounted\n")
    assert view.process.wait(TIMEOUT) == 0


def test_watching_with_json_prints_one_object_a_line(mount, watch):
    view = watch("--json", size=(80, 24))
    assert [json.loads(view.read_through("\n"))["pid"] for _ in range(2)] == [mount.pid] * 2


def test_the_death_of_the_daemon_is_told_on_the_restored_terminal(mount, watch):
    view = watch(size=(80, 24))
    view.screen()
    mount.kill()
    view.read_through(RESTORE)
    view.read_through("has died")
    assert view.process.wait(TIMEOUT) == 1


@pytest.mark.parametrize(
    "flags",
    ["--prometheus --json", "--prometheus --watch", "--interval=1s", "--watch --interval=never"],
)
def test_options_that_make_no_sense_are_bad_usage(tmp_path, flags):
    assert run("tierfs", "status", *flags.split(), tmp_path, check=False).returncode == 2


def test_prometheus_gets_typed_metrics_with_an_escaped_label(tmp_path, make_mount):
    (folder := tmp_path / 'a"b\\c\né').mkdir()
    mount = make_mount(folder)
    mount.mount()
    hold_back(mount)
    text = run("tierfs", "status", "--prometheus", folder).stdout
    metric = re.compile(
        r"# HELP (tierfs_\w+) .+\n# TYPE \1 (counter|gauge)\n"
        r'\1\{mountpoint="((?:[^"\\\n]|\\["\\])*)"\} (\S+)\n'
    )
    assert metric.sub("", text) == ""
    status, values = mount.status(), {}
    for name, kind, label, value in metric.findall(text):
        assert name not in values
        assert (kind == "counter") == name.endswith("_total")
        assert re.sub(r"\\(.)", r"\1", label) == status["mountpoint"]
        values[name] = float(value)
    assert (values["tierfs_held_back_files"], values["tierfs_errors"]) == (1, 0)
    assert values["tierfs_written_bytes_total"] == status["written_bytes"]
    assert "tierfs_budget_bytes" not in values


def test_status_shows_the_budget_and_a_flush_that_waits_for_it(mount):
    def rows():
        lines = run("tierfs", "status", mount.path).stdout.splitlines()
        return {line[:23].strip(): line[23:] for line in lines[1:]}

    assert "Budget" not in rows()
    run("tierfs", "set", mount.path, "budget=4M")
    save_and_flush(mount, "model.bin", noise(MIB))
    (mount.path / "model.bin").write_bytes(noise(MIB, 1))
    run("tierfs", "set", mount.path, "flush=100ms")
    wait_until(lambda: mount.status()["waiting_for_budget"], "the flush waits")
    assert re.fullmatch(r"1.0 MiB of 4.0 MiB in 24h; allows a flush every \d+h.*", rows()["Budget"])
    assert re.fullmatch(r"in \d+h.*; waiting for the budget", rows()["Next flush"])

    (mount.path / "model.bin").write_bytes(noise(5 * MIB))
    wait_until(lambda: rows()["Next flush"].startswith("over the budget"), "the save is seen")
    assert "larger than" in rows()["Budget"]


def jobs(mount):
    return {job.pop("path"): job for job in mount.status()["jobs"]}


def test_status_shows_each_job_and_what_it_waits_for(mount):
    for folder in ("calm", "busy\n"):
        (mount.path / folder).mkdir()
        (mount.path / folder / "model.bin").write_bytes(noise(MIB))
    mount.flush()
    (mount.path / "calm/model.bin").write_bytes(noise(MIB, 1))
    with RawClient(mount) as client:
        client.ask("mark", path=list(b"busy\n"))
        (mount.path / "busy\n/model.bin").write_bytes(noise(MIB, 1))
        calm, busy = jobs(mount)["calm"], jobs(mount)[r"busy\x0a"]
        lines = run("tierfs", "status", mount.path).stdout.splitlines()
        metrics = run("tierfs", "status", "--prometheus", mount.path).stdout

    assert list(busy) == [
        "savepoint_seconds", "disk_age_seconds", "pending", "never_pauses", "waits"
    ]  # fmt: skip
    assert (busy["pending"], busy["never_pauses"], calm["pending"]) == (True, False, True)
    assert 0 <= busy["savepoint_seconds"] <= busy["disk_age_seconds"] < TIMEOUT
    first, second = [line[23:] for line in lines if line.startswith("  Job ")][:2]
    ages = r"savepoint \S+ ago, on disk as of \S+ ago"
    assert re.fullmatch(rf"busy\\x0a: {ages}; waits: {re.escape(busy['waits'])}", first)
    assert re.match(f"calm: {ages}", second)
    values = dict(re.findall(r"^tierfs_(\w+)\{.*\} (\S+)$", metrics, re.M))
    assert (values["pending_jobs"], values["never_pausing_jobs"]) == ("2", "0")
    assert int(values["waiting_jobs"]) >= 1
    assert float(values["oldest_job_on_disk_seconds"]) >= busy["disk_age_seconds"]


def test_the_live_view_names_a_few_jobs_and_counts_the_rest(mount, watch):
    for number in range(9):
        (mount.path / f"run{number}").mkdir()
    mount.flush()
    for number in range(9):
        (mount.path / f"run{number}/model.bin").write_bytes(b"1")
    lines = watch(size=(80, 24)).screen()
    assert len([line for line in lines if line.startswith("  Job ")]) == 3
    assert f"and {len(jobs(mount)) - 3} more" in "".join(lines)


def test_explain_gives_the_job_and_the_age_of_the_copy_on_disk(mount):
    def explain(*flags):
        return run("tierfs", "explain", *flags, mount.path / "job/model.bin").stdout

    (mount.path / "job").mkdir()
    mount.flush()
    (mount.path / "job/model.bin").write_bytes(b"1")
    found = json.loads(explain("--json"))
    assert (found["job"], found["disk_age_seconds"]) == ("job", None)
    assert "Disk copy" not in explain()
    mount.flush()
    (mount.path / "job/model.bin").write_bytes(b"2")
    assert 0 <= json.loads(explain("--json"))["disk_age_seconds"] < TIMEOUT
    assert re.search(r"  Disk copy +\S+ old\n  Job +job\n", explain())
