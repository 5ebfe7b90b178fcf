"""A job on two nodes, beside torch.distributed.checkpoint by itself."""

import json
from contextlib import ExitStack
from pathlib import Path
from statistics import mean
from typing import Any

from ..commands import BenchError, Child, Word
from ..filesystems import TIERFS, mount_tierfs
from ..results import Result, at_most, times_less, under
from ..rig import PYTHON, ROOT, Settings, new_rig
from ..scratch import new_folder
from ..throttle import throttled

_BLOCKING, _BACKGROUND = "dcp.save", "dcp.async_save"
_SAVES, _EVERY = 20, 10


def _launch(launcher: list[Word], folders: list[Path], store: Path, **job: object) -> Any:
    job |= {"ranks": len(folders), "store": store.as_uri()}
    with ExitStack() as stack:
        ranks = []
        for rank, local in enumerate(folders):
            own = json.dumps({**job, "rank": rank, "local": str(local)})
            command = [*launcher, PYTHON, "-B", "-m", "tools.bench.ranks", own]
            ranks.append(stack.enter_context(Child(*command)))
        return [json.loads(rank.finish(600)) for rank in ranks][0]


def two_nodes(settings: Settings) -> list[Result]:
    """Two ranks with a mount each train with FSDP2 and AdamW, and talk over the loopback. They save
    400 MB after each of 20 steps, with `every=10`. Shared storage is a disk that a cgroup holds to
    100 MB/s each way, for both ranks together. The stall is the mean; the run includes the last
    upload; the bytes are that disk's count. New processes resume with its cache cold, and must get
    the same next loss. One run of each."""
    size, limit = settings.scaled(400_000_000), settings.scaled(100_000_000)
    runs, resumes, sent = {}, {}, {}
    for way in (TIERFS.name, _BLOCKING, _BACKGROUND):
        with ExitStack() as stack:
            rig, storage = (stack.enter_context(new_rig(settings, disk_mib=3072)) for _ in range(2))
            folders = [rig.new_backing(TIERFS) for _ in range(2)]
            for folder in folders if way == TIERFS.name else ():
                stack.enter_context(mount_tierfs(rig.programs, folder))
            launcher = stack.enter_context(throttled(storage.disk, limit, reads=True))
            launcher += ["env", "GLOO_SOCKET_IFNAME=lo", f"PYTHONPATH={ROOT}:{ROOT}/cuda/python"]
            launcher += [f"TIERFS_LIBRARY={rig.programs.parent}/lib/libtierfs.so"]
            shared = new_folder(storage.disk.root, "shared")
            job = {"way": way, "size": size, "every": _EVERY, "shared": str(shared)}
            before = storage.disk.written_bytes()
            runs[way] = _launch(launcher, folders, rig.root / "saving", saves=_SAVES, **job)
            storage.disk.drop_caches()
            sent[way] = float(storage.disk.written_bytes() - before)
            resumes[way] = _launch(launcher, folders, rig.root / "resuming", saves=0, **job)
        if resumes[way]["loss"] != runs[way]["loss"]:
            raise BenchError(f"{way} did not resume from the state that it had saved")
        if sent[way] / runs[way]["seconds"] > 1.1 * limit:
            raise BenchError(f"the throttle did not hold for {way}")

    stalls = {way: [1e3 * stall for stall in run["stalls"]] for way, run in runs.items()}
    stall = {way: mean(each) for way, each in stalls.items()}
    whole = {way: run["seconds"] for way, run in runs.items()}
    resume = {way: run["seconds"] for way, run in resumes.items()}
    ahead = [under(1, whole, whole[peer], peer) for peer in (_BLOCKING, _BACKGROUND)]
    tenth = at_most(0.1, stall, stall[_BLOCKING], _BLOCKING)
    fewer = times_less(_EVERY, sent, sent[_BLOCKING], f"less than {_BLOCKING}")
    sooner = times_less(5, resume, resume[_BLOCKING], f"less than {_BLOCKING}")
    return [
        Result(f"Stall in a save of {size / 1e6:g} MB", "ms", stall, [tenth], stalls),
        Result(f"The whole run of {_SAVES} saves", "s", whole, ahead),
        Result("To shared storage", "B", sent, [fewer]),
        Result("Resume", "s", resume, [sooner]),
    ]
