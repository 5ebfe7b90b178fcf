"""Hugging Face's Trainer gets kill -9 in mid-save, and the same command must resume it.

strace attaches from outside, and stops it at a chosen system call.
"""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.safety.rounds import fresh_mount
from tests.support.mounts import TIMEOUT, is_mounted, wait_until
from tests.trainers import jobs
from tests.trainers.progress import STEPS_PER_SAVE, Progress
from tests.trainers.test_power_cuts import SECONDS_PER_STEP, uncut_losses

FIRST, LAST_WHOLE, DOOMED, STEPS = (saves * STEPS_PER_SAVE for saves in (1, 2, 3, 5))
NEW = f"checkpoint-{DOOMED}"
# It stops before the Nth of these calls on this path.
POINTS = {
    "in an empty folder": ("openat", 1, f"{NEW}/config.json"),
    "between the weights and the optimizer": ("openat", 1, f"{NEW}/optimizer.pt"),
    "inside the optimizer": ("write,writev", 3, f"{NEW}/optimizer.pt"),
    "before the last file": ("openat", 1, f"{NEW}/trainer_state.json"),
    "inside the last file": ("write", 1, f"{NEW}/trainer_state.json"),
    "inside the removal of the oldest": ("unlinkat", 3, f"checkpoint-{FIRST}"),
    "hooked, before the weights": ("renameat,renameat2", 1, NEW),
    "hooked, before the optimizer": ("renameat,renameat2", 2, NEW),
    "hooked, before the last file": ("openat", 1, f"{NEW}/trainer_state.json"),
    "hooked, inside the removal of the oldest": ("unlinkat", 3, f"checkpoint-{FIRST}"),
}


@contextlib.contextmanager
def started(*words):
    with subprocess.Popen([str(word) for word in words], start_new_session=True) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


@contextlib.contextmanager
def training(mount, progress, hooks):
    """Yields `tierfs run`, once the trainer in it has made a step."""
    command = [
        *jobs.tierfs_run(mount.path, f"ramdir={mount.ramdir}", hooks),
        *jobs.command("hugging_face"),
    ]
    command += [mount.path, STEPS, progress.log, "--seconds-per-step", SECONDS_PER_STEP]
    with started(*command) as run:
        wait_until(lambda: progress.reports("trained") or run.poll(), "it trains", 2 * TIMEOUT)
        assert run.poll() is None, "the trainer has failed to start"
        mount.watch_daemon()
        yield run


def only_child(process):
    [pid] = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
    return int(pid)


@contextlib.contextmanager
def stopped_at(point, trainer, work, log):
    calls, nth, path = POINTS[point]
    stop = "-P", work / path, "-e", f"inject={calls}:error=EINTR:signal=STOP:when={nth}"
    log.touch()
    with started("strace", "-o", log, "-p", trainer, *stop):
        wait_until(lambda: "stopped by SIGSTOP" in log.read_text(), "it is in mid-save", TIMEOUT)
        yield


CASES = [(point, "trainer", "mounted by the run") for point in POINTS] + [
    (point, victim, mounted)
    for point in (
        "between the weights and the optimizer",
        "inside the optimizer",
        "hooked, before the optimizer",
    )
    for victim, mounted in [
        ("trainer", "mounted before"),
        ("group", "mounted before"),
        ("group", "mounted by the run"),
    ]
]


@pytest.mark.parametrize(("point", "victim", "mounted"), CASES)
def test_the_same_command_resumes_a_trainer_that_was_killed_in_mid_save(
    point, victim, mounted, tmp_path, ramdir
):
    """The trainer's process group has `tierfs run` in it."""
    work, progress = tmp_path / "work", Progress(tmp_path / "progress")
    work.mkdir()
    hooks = point.startswith("hooked")
    with fresh_mount(work, ramdir) as mount:
        if mounted == "mounted before":
            mount.mount()
        with training(mount, progress, hooks) as run:
            trainer = only_child(run)
            with stopped_at(point, trainer, work, tmp_path / "strace"):
                os.kill(trainer if victim == "trainer" else -run.pid, signal.SIGKILL)
                status = run.wait(TIMEOUT)
        assert status == (128 + signal.SIGKILL if victim == "trainer" else -signal.SIGKILL)
        if victim == "trainer":
            assert is_mounted(work) == (mounted == "mounted before")
        assert max(progress.reports("saved")) == LAST_WHOLE
        progress.log.unlink()

        with training(mount, progress, hooks) as run:
            assert run.wait(TIMEOUT) == 0
    losses = progress.reports("trained")
    # The new checkpoint is whole by the time that the oldest is removed.
    is_unfinished = POINTS[point][2].startswith(NEW)
    assert min(losses) - 1 in ([LAST_WHOLE] if is_unfinished else [LAST_WHOLE, DOOMED])
    uncut = uncut_losses("hugging_face", STEPS, tmp_path)
    assert losses == {step: uncut[step] for step in range(min(losses), STEPS + 1)}
