"""What a file in the cold tier still costs the main disk."""

from ..commands import BenchError
from ..disk import loop_disk
from ..filesystems import TIERFS, TIERFS_OPTIONS, mount_tierfs
from ..results import Result, under
from ..rig import MIB, MODEL_BYTES, Settings, new_rig
from ..scratch import new_folder

_SMALL_MODEL_BYTES = 10_000_000


def _cold_costs(settings: Settings, size: int, options: str) -> list[int]:
    """What the main disk gets from a first save and from a rewrite."""
    with (
        new_rig(settings, disk_mib=1024) as rig,
        loop_disk(new_folder(rig.root, "cold"), 256 + 4 * size // MIB, 1024, False) as cold,
    ):
        folder, config = rig.new_backing(TIERFS), rig.ram / "config.toml"
        config.write_text('[[rule]]\nmatch = "model"\ntier = "cold"\n', encoding="utf-8")
        options += f",config={config},cold={new_folder(cold.root, 'tier')}"

        def count() -> tuple[int, int]:
            rig.disk.sync()
            cold.sync()
            return rig.disk.written_bytes(), cold.written_bytes()

        costs = []
        with mount_tierfs(rig.programs, folder, options=options) as mount:
            # A byte more, since a rewrite with the same bytes would cost neither disk anything.
            for length in (size, size + 1):
                main_before, cold_before = count()
                rig.load("rewrite", folder / "model", count=1, bytes=length)
                mount.flush()
                main_after, cold_after = count()
                if cold_after - cold_before < size:
                    raise BenchError(f"only {cold_after - cold_before} bytes reached the cold disk")
                costs.append(main_after - main_before)
        return costs


def ruled_cold(settings: Settings) -> list[Result]:
    """The main loop device's count of written sectors, over one save of a file that a rule makes
    cold and its `flush-now`, with both disks synced before each reading. The cold tier is on a
    second loop device, which must receive the whole file. With `ram` at a quarter of the file, the
    save spills. The cost is metadata and does not shrink with the file, so the small one has no
    target."""
    if not settings.among(TIERFS):
        return []
    size, small = settings.scaled(MODEL_BYTES), settings.scaled(_SMALL_MODEL_BYTES)
    results = []
    for length, options, remark in (
        (size, TIERFS_OPTIONS, ""),
        (size, f"{TIERFS_OPTIONS},ram={size // 4 // MIB}M", " that spills"),
        (small, TIERFS_OPTIONS, ""),
    ):
        costs = _cold_costs(settings, length, options)
        for save, cost in zip(("first save", "rewrite"), costs, strict=True):
            figures = {TIERFS.name: float(cost)}
            checks = [under(1, figures, size / 100, "1% of the file")] if length == size else []
            work = f"To the main disk for a cold {save} of {length / 1e6:g} MB{remark}"
            results.append(Result(work, "B", figures, checks))
    return results
