"""Orbax, which fills a temporary folder for each save, renames it, and removes the oldest."""

import numpy as np
import orbax.checkpoint as ocp


def state_at(step):
    return {name: np.full(100_000, step, dtype=np.float32) for name in ("weights", "moments")}


def main(folder, steps, progress):
    options = ocp.CheckpointManagerOptions(max_to_keep=2)
    with ocp.CheckpointManager(folder / "checkpoints", options=options) as manager:
        done = manager.latest_step() or 0
        if done:
            state = manager.restore(done, args=ocp.args.StandardRestore(state_at(0)))
            np.testing.assert_equal(state, state_at(done))
        progress.report("opened", done)

        for step in range(done + 1, steps + 1):
            manager.save(step, args=ocp.args.StandardSave(state_at(step)))
            manager.wait_until_finished()
            progress.saved(step)
            progress.trained(step, 0)
