"""Runs a trainer-like loop on a tierfs mount, and counts what reaches the disk."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

MODEL_BYTES = 40_000_000
SAVES = 100


class DemoError(Exception):
    pass


def run(*words: str | Path) -> str:
    argv = [str(word) for word in words]
    return subprocess.run(argv, check=True, stdout=subprocess.PIPE, text=True, timeout=120).stdout


def show(program: Path, *words: str | Path) -> None:
    print("\n$", program.name, *words, flush=True)
    subprocess.run([program, *words], check=True, timeout=120)


def disk_bytes_written_by(pid: int) -> int:
    """The kernel's count of what a process sent towards block devices, which leaves out tmpfs."""
    try:
        lines = Path(f"/proc/{pid}/io").read_text().splitlines()
    except OSError as error:
        raise DemoError(f"cannot read the kernel's I/O counters: {error}") from error
    return int(dict(line.split(": ") for line in lines)["write_bytes"])


@dataclass
class Trainer:
    """Saves as faceswap does: the model and its state are truncated and rewritten in place."""

    weights: bytearray
    iteration: int = 0
    log: bytes = b""
    written_bytes: int = 0

    def state(self) -> bytes:
        return json.dumps({"iteration": self.iteration}).encode()

    def train_and_save(self, workspace: Path) -> None:
        self.iteration += 1
        self.weights[::1000] = os.urandom(len(range(0, len(self.weights), 1000)))
        line = f"iteration {self.iteration}: loss {1 / self.iteration:.4f}\n".encode()
        self.log += line
        self.written_bytes += (workspace / "model.bin").write_bytes(self.weights)
        self.written_bytes += (workspace / "state.json").write_bytes(self.state())
        with (workspace / "train.log").open("ab") as log:
            self.written_bytes += log.write(line)

    def verify(self, workspace: Path) -> None:
        expected = {"model.bin": self.weights, "state.json": self.state(), "train.log": self.log}
        for name, content in expected.items():
            if (workspace / name).read_bytes() != content:
                raise DemoError(f"{name} on disk is not the last version that was saved")


def is_mounted(folder: Path) -> bool:
    # Unlike stat, findmnt also sees a mount whose daemon has died.
    query = ["findmnt", "--mountpoint", str(folder)]
    return subprocess.run(query, stdout=subprocess.DEVNULL, timeout=30).returncode == 0


@contextmanager
def temporary_workspace(programs: Path, parent: Path) -> Iterator[Path]:
    if run("stat", "--file-system", "--format=%T", parent).strip() in ("tmpfs", "ramfs"):
        raise DemoError(f"{parent} is in RAM; name a folder on a disk with --scratch")
    workspace = Path(tempfile.mkdtemp(prefix="tierfs-demo-", dir=parent))
    try:
        yield workspace
    finally:
        if is_mounted(workspace):
            try:
                run(programs / "tierfs", "unmount", workspace)
            except subprocess.SubprocessError:
                run("fusermount3", "-uz", workspace)
        shutil.rmtree(workspace)


def demonstrate(programs: Path, workspace: Path) -> None:
    tierfs = programs / "tierfs"
    show(programs / "mount.tierfs", workspace)
    pid = json.loads(run(tierfs, "status", "--json", workspace))["pid"]
    at_mount = disk_bytes_written_by(pid)

    print(f"\nSaving a {MODEL_BYTES / 1e6:.0f} MB model and its state {SAVES} times...", flush=True)
    trainer = Trainer(bytearray(os.urandom(MODEL_BYTES)))
    start = time.perf_counter()
    for _ in range(SAVES):
        trainer.train_and_save(workspace)
    print(f"{(time.perf_counter() - start) / SAVES * 1e3:.0f} ms a save.")
    before_flush = disk_bytes_written_by(pid) - at_mount

    show(tierfs, "status", workspace)
    show(tierfs, "flush-now", workspace)
    with_flush = disk_bytes_written_by(pid) - at_mount
    show(tierfs, "unmount", workspace)
    trainer.verify(workspace)

    print(f"\nUnmounted, the folder holds save {SAVES} as plain files, byte for byte.\n")
    print(f"Written by the trainer          {trainer.written_bytes:>15,} bytes")
    print(f"Reached the disk before flush   {before_flush:>15,} bytes")
    print(f"Reached the disk in all         {with_flush:>15,} bytes")
    if with_flush < MODEL_BYTES:
        raise DemoError("the kernel does not count writes to this filesystem; try --scratch")
    print(
        f"\nThe disk took {with_flush / trainer.written_bytes:.1%} of the writes, by the kernel's"
        " count for the daemon (write_bytes in /proc/PID/io)."
    )


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__)
    parser.add_argument(
        "--bin",
        type=Path,
        default=Path(__file__).resolve().parents[1] / "build/bin",
        metavar="DIR",
        help="where mount.tierfs and tierfs are",
    )
    parser.add_argument(
        "--scratch",
        type=Path,
        default=Path("/var/tmp"),
        metavar="DIR",
        help="a folder on a disk, in which to make the temporary mount (default: %(default)s)",
    )
    args = parser.parse_args()
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    programs = args.bin.resolve()
    try:
        with temporary_workspace(programs, args.scratch.resolve()) as workspace:
            demonstrate(programs, workspace)
    except (DemoError, OSError, subprocess.SubprocessError) as error:
        print(f"demo: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
