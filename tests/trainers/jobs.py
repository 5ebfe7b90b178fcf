"""The programs as processes: as commands, or forked from a server that has imported them all."""

import contextlib
import importlib
import multiprocessing
import os
import select
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.safety.rounds import fresh_mount
from tests.support.mounts import BIN, TIMEOUT, wait_until
from tests.trainers.progress import Progress

PACKAGE = "tests.trainers.programs"
TRAINERS = ["pytorch", "keras_fit", "hugging_face", "lightning_fit", "distributed"]
# Those whose saves go through PyTorch, and one that is too large for the tests of bytes.
HOOKED = [name for name in TRAINERS if name != "keras_fit"] + ["pretrained"]
RANKS = {"distributed": 2}
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "DO_NOT_TRACK": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "KERAS_BACKEND": "torch",
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}
FORKS = multiprocessing.get_context("forkserver")


def command(name):
    launcher = []
    if name in RANKS:
        launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={RANKS[name]}"]
        launcher += ["--standalone", "--local-addr=127.0.0.1"]
    return [sys.executable, *launcher, "-m", PACKAGE, name]


def tierfs_run(folder, options, hooks=True):
    return [BIN / "tierfs", "run", folder, "-o", options, *([] if hooks else ["--no-hooks"]), "--"]


@contextlib.contextmanager
def open_run(folder, ramdir, options):
    """Yields the mount and the TMPDIR of a `tierfs run` whose command only waits, for forked jobs
    to use. It ends without flushing."""
    words = [*tierfs_run(folder, f"ramdir={ramdir},{options}"), "sh", "-c", 'echo "$TMPDIR"; cat']
    with (
        fresh_mount(folder, ramdir) as mount,
        subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run,
    ):
        try:
            assert select.select([run.stdout], [], [], TIMEOUT)[0], "tierfs run hangs"
            tmpdir = run.stdout.readline().rstrip("\n")
            assert tmpdir, "tierfs run failed"
            mount.watch_daemon()
            yield mount, tmpdir
        finally:
            run.kill()


def fetch_pretrained():
    """Into the usual cache of models. Returns its folder."""
    from huggingface_hub import snapshot_download

    return snapshot_download(
        "distilbert/distilgpt2", allow_patterns=["config.json", "model.safetensors"]
    )


def start_server(home):
    with contextlib.suppress(OSError):
        os.environ["PRETRAINED"] = fetch_pretrained()
    os.environ.update(ENVIRONMENT, HF_HOME=str(home), KERAS_HOME=str(home))
    programs = [f"{PACKAGE}.{name}" for name in (*TRAINERS, "pretrained", "study", "board")]
    FORKS.set_forkserver_preload([__name__, *programs])
    first = FORKS.Process()
    first.start()
    first.join()


def _enter(name, output, environment, hooks, *arguments):
    with open(output, "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.update(environment)
    tempfile.tempdir = None  # It remembers the server's.
    if hooks:
        sys.path.insert(0, str(BIN.parent / "lib/tierfs/hooks.zip"))
        importlib.import_module("_tierfs").patch()
    importlib.import_module(f"{PACKAGE}.{name}").main(*arguments)


class Job:
    """A forked program that works in `folder`, and reports to a new folder in `notes`."""

    def __init__(
        self, name, folder, tmpdir, notes, steps=1_000_000, seconds_per_step=0, hooks=False
    ):
        notes = Path(tempfile.mkdtemp(prefix=f"{name}-", dir=notes))
        self._name, self._output = name, notes / "output"
        self._output.touch()
        progress = Progress(notes / "progress", seconds_per_step)
        self.reports = progress.reports
        self._processes = []
        ranks = RANKS.get(name, 1)
        for rank in range(ranks):
            environment = {"TMPDIR": tmpdir}
            if ranks > 1:
                environment.update(RANK=str(rank), WORLD_SIZE=str(ranks))
            arguments = name, self._output, environment, hooks, folder, steps, progress
            self._processes.append(FORKS.Process(target=_enter, args=arguments))
            self._processes[-1].start()

    def check(self):
        """Fails if a process has. Returns whether all have ended."""
        codes = [process.exitcode for process in self._processes]
        assert not any(codes), f"{self._name} gave {codes}:\n{self._output.read_text()[-3000:]}"
        return None not in codes

    def wait_for(self, kind):
        wait_until(lambda: self.check() or self.reports(kind), f"{self._name} has {kind}", TIMEOUT)

    def finish(self):
        wait_until(self.check, f"{self._name} has finished", 2 * TIMEOUT)

    def close(self):
        for process in self._processes:
            process.kill()
        for process in self._processes:
            process.join(TIMEOUT)
