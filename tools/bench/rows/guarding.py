"""What looking for NaNs costs."""

import json
import struct
import time
from pathlib import Path

from ..commands import BenchError, run
from ..filesystems import TIERFS, TierfsMount, mount_tierfs
from ..results import Result, medians, under
from ..rig import MODEL_BYTES, Settings, new_rig


def _processor_seconds(pid: int) -> float:
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def _save(mount: TierfsMount, size: int, last: float) -> float:
    """Returns the daemon's time from the end of the save until the guard has seen it."""
    header = json.dumps({"w": {"dtype": "BF16", "shape": [size // 2], "data_offsets": [0, size]}})
    with (mount.path / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(header)) + header.encode())
        file.write(b"\x01\x3f" * (size // 2 - 1))
        file.write(struct.pack("<f", last)[2:])
    before = _processor_seconds(mount.pid)
    time.sleep(4)
    run(mount.programs / "tierfs", "history", mount.path)
    return _processor_seconds(mount.pid) - before


def cost_of_guard(settings: Settings) -> list[Result]:
    """The processor time of all the daemon's threads in the four seconds after a save of bfloat16
    tensors, in which the save is sealed, recorded and searched. Five saves, after five of warm-up.
    A last one has a NaN in its last element, which must be found."""
    if not settings.among(TIERFS):
        return []
    size = settings.scaled(MODEL_BYTES) // 2 * 2
    with (
        new_rig(settings, disk_mib=2048) as rig,
        mount_tierfs(rig.programs, rig.new_backing(TIERFS)) as mount,
    ):
        seconds = [_save(mount, size, 1) for _ in range(10)][5:]
        _save(mount, size, float("nan"))
        if not mount.status()["pinned"]:
            raise BenchError("the guard has missed a NaN")
    samples = {TIERFS.name: [each / 60 * 100 for each in seconds]}
    figures = medians(samples)
    work = f"The guard, at one save of {size / 1e6:g} MB a minute"
    return [Result(work, "% of a core", figures, [under(1, figures, 2, "2%")], samples)]
