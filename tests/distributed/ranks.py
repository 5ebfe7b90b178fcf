"""Ranks that are forked, and so start at once. Each node is a mount."""

import contextlib
import itertools
import logging
import os
import pickle
import traceback

import torch
import torch._dynamo  # Or each rank would, for its first DTensor.
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

from tests.cuda.children import exit_code, forked
from tests.support.mounts import wait_until
from tierfs.distributed import Checkpointer


def whole_state(mark):
    values = torch.arange(301 * 70, dtype=torch.float32).reshape(301, 70) + mark
    return {"sharded": values, "same": {"a": -values, "b": 2 * values, "mark": mark}}


class Rank:
    """What a test's function is given. Each value of the state tells which save it is of."""

    def __init__(self, number, local, shared):
        self.number, self.local, self.shared = number, local, shared
        self.mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        self.warnings = []
        handler = logging.Handler(logging.WARNING)
        handler.emit = lambda record: self.warnings.append(record.getMessage())
        logging.getLogger("tierfs").addHandler(handler)

    def open(self, every=100, shared=None, **options):
        return Checkpointer(self.local, shared or self.shared, every, **{"timeout": 50, **options})

    def state(self, mark):
        state = whole_state(mark)
        state["sharded"] = distribute_tensor(
            state["sharded"], self.mesh, [Shard(0)], src_data_rank=None
        )
        return state

    def save(self, saver, *steps, offset=0):
        """As if a long time lay between the saves."""
        for step in steps:
            saver.save(self.state(step + offset), step)
            self.settle(saver)

    def settle(self, saver, uploads=True):
        saver._replicas.wait()
        if uploads:
            wait_until(lambda: not saver._uploads.standing().running, "the upload has ended")
        dist.barrier()

    def load(self, saver):
        """Returns the step, and the mark that all the values agree on."""
        state = self.state(-1)
        step = saver.load(state)
        expected = self.state(state["same"]["mark"])
        assert state["sharded"].to_local().equal(expected["sharded"].to_local())
        torch.testing.assert_close(state["same"], expected["same"], rtol=0, atol=0)
        return step, state["same"]["mark"]


class Job:
    def __init__(self, folder, make_mount):
        self.folder, self.shared = folder, folder / "shared"
        self._make_mount, self._runs = make_mount, itertools.count()
        self.mounts = {}

    def local(self, node):
        if node not in self.mounts and node != "-":
            (self.folder / node).mkdir()
            self.mounts[node] = self._make_mount(self.folder / node)
            self.mounts[node].mount()
        return self.folder / node / "run"

    def steps_in(self, folder):
        return sorted(int(path.name.split("-")[1]) for path in folder.glob("step-*"))

    def shared_steps(self):
        whole = self.shared.glob("step-*/.metadata")
        return sorted(int(path.parent.name.split("-")[1]) for path in whole)

    def run(self, nodes, work):
        """`nodes` has a letter for each rank, or "-" for a folder that is on no mount. Returns what
        `work` has returned on each rank, which is None for one that has died."""
        run = self.folder / f"run-{next(self._runs)}"
        run.mkdir()

        def main(number, local):
            os.environ["GLOO_SOCKET_IFNAME"] = "lo"
            store = (run / "store").as_uri()
            dist.init_process_group("gloo", store, world_size=len(nodes), rank=number)
            try:
                result = work(Rank(number, local, self.shared))
            except BaseException:
                (run / f"failure-{number}").write_text(traceback.format_exc())
            else:
                (run / str(number)).write_bytes(pickle.dumps(result))
            os._exit(0)

        folders = [self.local(node) for node in nodes]
        with contextlib.ExitStack() as stack:
            children = [stack.enter_context(forked(main, *each)) for each in enumerate(folders)]
            assert None not in map(exit_code, children), "a rank hangs"
        failures = sorted(run.glob("failure-*"), key=lambda path: path.stat().st_mtime_ns)
        assert not failures, failures[0].read_text()
        results = [run / str(number) for number in range(len(nodes))]
        return [pickle.loads(path.read_bytes()) if path.exists() else None for path in results]

    def save(self, nodes, *steps, every=100, offset=0, **options):
        """A run that ends without closing."""
        self.run(nodes, lambda rank: rank.save(rank.open(every, **options), *steps, offset=offset))

    def load(self, nodes, **options):
        results = self.run(nodes, lambda rank: (rank.load(rank.open(**options)), rank.warnings))
        assert len({loaded for loaded, _ in results}) == 1
        loaded, self.warnings = results[0]
        return loaded
