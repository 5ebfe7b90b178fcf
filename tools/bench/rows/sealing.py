"""What the pending files of other jobs add to a save."""

from statistics import mean, median

from ..commands import BenchError, run
from ..filesystems import TIERFS, mount_tierfs
from ..results import Result, times, under
from ..rig import MIB, Settings, new_rig

# A flush is on the schedule, so saves are sealed for it, but it does not come during the run.
OPTIONS = "flush=1h,idle=never,ram=3G"
SAVES_IN_A_TURN = 200


def beside_pending_files(settings: Settings) -> list[Result]:
    """A job rewrites one file without a pause, so each open seals the save before it as the job's
    savepoint. From that open to the end of close; five rounds of 200 saves, after one of warm-up.
    Two mounts take turns. On one, other jobs have files of 1,000 B waiting for a flush, 1,000 to
    a job. The mean is judged too, since it shows a cost that only some saves pay."""
    if not settings.among(TIERFS):
        return []
    count = settings.scaled(100_000)
    with (
        new_rig(settings, disk_mib=1024, inodes=2 * count) as rig,
        mount_tierfs(rig.programs, rig.new_backing(TIERFS), options=OPTIONS) as alone,
        mount_tierfs(rig.programs, rig.new_backing(TIERFS), options=OPTIONS) as crowded,
    ):
        rig.load("create", crowded.path, count=count, bytes=1000)
        models = {"alone": alone.path / "job/model", "crowded": crowded.path / "job/model"}
        run("mkdir", *(model.parent for model in models.values()))

        def turn(name: str) -> list[float]:
            return rig.load("rewrite", models[name], count=SAVES_IN_A_TURN, bytes=MIB)

        samples = times(rig.interleave(list(models), 5, turn, warm_up=True), 1e3)
        if (pending := crowded.status()["dirty_files"]) < count:
            raise BenchError(f"only {pending} of {count} files stayed pending")

    def saves(work: str, name: str) -> Result:
        figures = {TIERFS.name: median(samples[name])}
        return Result(work, "ms", figures, [], {TIERFS.name: samples[name]})

    results = [
        saves("Seal and save 1 MiB, with nothing else pending", "alone"),
        saves(f"The same, with {count:,} files pending in other jobs", "crowded"),
    ]
    for name, average in (("median", median), ("mean", mean)):
        added = {TIERFS.name: average(samples["crowded"]) - average(samples["alone"])}
        check = under(1, added, 1, "1 ms")
        results.append(Result(f"What they add to the {name}", "ms", added, [check]))
    return results
