"""zarr, which writes each chunk of an array to a temporary file and renames that."""

import numpy as np
import zarr

ARRAYS = ("weights", "moments")
CHUNK = 20_000
LENGTH = 5 * CHUNK


def values_at(step):
    """They start with the step, and do not compress."""
    values = np.random.default_rng(step).random(LENGTH)
    values[0] = step
    return values


def main(folder, steps, progress):
    group = zarr.open_group(folder / "state.zarr")
    found = []
    for name in ARRAYS:
        values = group.require_array(name, shape=(LENGTH,), chunks=(CHUNK,), dtype="f8")[:]
        found.append(int(values[0]))
        np.testing.assert_array_equal(values, values_at(found[-1]) if found[-1] else 0)
    progress.report("opened", min(found))

    for step in range(max(found) + 1, steps + 1):
        for name in ARRAYS:
            group[name][:] = values_at(step)
        group.attrs["step"] = step
        progress.saved(step)
        progress.trained(step, 0)
