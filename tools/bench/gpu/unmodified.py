"""Unmodified trainers under `tierfs run`, and the same commands on tmpfs."""

import json
import shutil
import sys
import time
from pathlib import Path
from statistics import median

import safetensors.torch
import torch

import tierfs

from ..commands import BenchError, run
from ..filesystems import tierfs_status
from ..results import Check, Result, Samples, at_most, medians
from .saving import LARGE, random_state
from .timing import Places

_SCRIPT = Path(__file__).with_name("unmodified_trainers.py")
_SAVES, _PEER_SAVES = 7, 3


def _milliseconds(places: Places, program: str, saves: int, on_mount: bool) -> list[float]:
    folder = (places.mount if on_mount else places.tmpfs) / "out"
    launcher: list[str | Path] = ["env", f"TMPDIR={places.tmpfs}"]
    if on_mount:
        launcher = [places.programs / "tierfs", "run", places.mount, "--"]
    # What the run would flush at its end is of no use here.
    then_remove = "sh", "-c", '"$@" && rm -r "$0"', folder
    output = run(*launcher, *then_remove, sys.executable, _SCRIPT, program, folder, saves)
    return [seconds * 1000 for seconds in json.loads(output.splitlines()[-1])]


def _stalls(places: Places, program: str) -> list[float]:
    stalls = _milliseconds(places, program, _SAVES, True)
    status = tierfs_status(places.programs, places.mount)
    if status["direct_saves"] < _SAVES:
        raise BenchError(f"only {status['direct_saves']} saves of {program} went direct")
    return stalls


def _within(limit: int, figure: float, what: str) -> Check:
    return Check(figure / limit, f"{limit} ms, {what}", "≤ 1", figure <= limit)


def _beside_tmpfs(places: Places, program: str, work: str) -> Result:
    stalls = _stalls(places, program)
    samples = {
        "tierfs": stalls[2:],
        "tmpfs": _milliseconds(places, program, _PEER_SAVES, False)[1:],
    }
    figures = medians(samples) | {"first save": stalls[0], "second": stalls[1]}
    return Result(work, "ms", figures, [], samples)


def hugging_face(places: Places) -> Result:
    """GPT-2 medium with AdamW, 4 GiB a checkpoint, saved about every four seconds. From the end of
    the step until `on_save`, with `save_total_limit=1`."""
    result = _beside_tmpfs(places, "hugging_face", "Hugging Face Trainer stands still")
    figures = result.figures
    result.checks.append(_within(150, figures["tierfs"], "later saves"))
    result.checks.append(_within(450, max(figures["first save"], figures["second"]), "first two"))
    return result


def keeping_all(places: Places) -> Result:
    """As `hugging_face`, with no `save_total_limit` and no flush, so that no slot is used again."""
    stalls = _stalls(places, "hugging_face_keeping_all")
    figures = {"tierfs": median(stalls), "longest": max(stalls)}
    checks = [_within(450, max(stalls), "every save")]
    return Result("The same, keeping every checkpoint", "ms", figures, checks, {"tierfs": stalls})


def lightning(places: Places) -> Result:
    """The same model, in `ModelCheckpoint` with its defaults. The peer's TMPDIR is on tmpfs too."""
    result = _beside_tmpfs(places, "lightning", "Lightning stands still")
    result.checks.append(at_most(0.1, result.figures, result.figures["tmpfs"], "tmpfs"))
    return result


def dcp(places: Places) -> Result:
    """The same model, in `torch.distributed.checkpoint.save` with one rank."""
    result = _beside_tmpfs(places, "dcp", "DCP stands still")
    result.checks.append(at_most(0.1, result.figures, result.figures["tmpfs"], "tmpfs"))
    return result


def resume(places: Places) -> Result:
    """A new process loads three files of each kind, each for the first time, so with the daemon's
    check of its CRC. They are in the RAM tier."""
    state, copies = random_state(*LARGE), 3
    for folder in places.mount / "out", places.tmpfs / "out":
        folder.mkdir()
    torch.save(state, places.tmpfs / "out/a0.pt")
    safetensors.torch.save_file(state, places.tmpfs / "out/b0.safetensors")
    for name in "a{}.pt", "b{}.safetensors":
        for copy in range(1, copies):
            shutil.copy(*(places.tmpfs / "out" / name.format(number) for number in (0, copy)))
    time.sleep(1)  # While tmpfs grows that fast, the RAM tier makes way for it.
    for copy in range(copies):
        tierfs.save(state, places.mount / f"out/a{copy}.pt")
        tierfs.save_file(state, places.mount / f"out/b{copy}.safetensors")
    tierfs.release()
    samples: Samples = {}
    checks = []
    ours, theirs = (_milliseconds(places, "resume", 0, on_mount) for on_mount in (True, False))
    for loader, start in ("torch.load", 0), ("safetensors", copies):
        own, peer = ours[start : start + copies], theirs[start : start + copies]
        samples |= {loader: own, f"{loader} from tmpfs": peer}
        checks.append(at_most(1, {"tierfs": median(own)}, median(peer), f"{loader} from tmpfs"))
    return Result("Load 4 GiB to the GPU", "ms", medians(samples), checks, samples)
