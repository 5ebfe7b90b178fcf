"""One rank of the `nodes` row: trains with FSDP2 on the CPU, and saves or resumes in one way."""

import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.state_dict_loader import load
from torch.distributed.checkpoint.state_dict_saver import async_save, save
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from tierfs.distributed import Checkpointer

_LAYERS = 32


class _Training:
    def __init__(self, size: int) -> None:
        torch.manual_seed(0)
        self._width = int((size / 12 / _LAYERS) ** 0.5)  # A weight and two moments have 12 bytes.
        layers = [torch.nn.Linear(self._width, self._width) for _ in range(_LAYERS)]
        self._model = torch.nn.Sequential(*layers)
        mesh = init_device_mesh("cpu", (dist.get_world_size(),))
        for module in [*layers, self._model]:
            fully_shard(module, mesh=mesh)
        self._optimizer = torch.optim.AdamW(self._model.parameters())

    def state_dict(self) -> dict[str, Any]:
        weights, moments = get_state_dict(self._model, self._optimizer)
        return {"model": weights, "optimizer": moments}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        weights, moments = state["model"], state["optimizer"]
        set_state_dict(
            self._model, self._optimizer, model_state_dict=weights, optim_state_dict=moments
        )

    def step(self, number: int) -> float:
        inputs = torch.randn(256, self._width, generator=torch.Generator().manual_seed(number))
        self._optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(self._model(inputs), inputs)
        loss.backward()
        self._optimizer.step()
        return loss.item()


class _Stock:
    """DCP by itself, used as its tutorials do. It keeps two checkpoints, as tierfs does."""

    def __init__(self, shared: Path, in_background: bool) -> None:
        self._shared, self._saving = shared, None
        self._group = dist.new_group(backend="gloo") if in_background else None

    def save(self, state: dict[str, Any], step: int) -> None:
        self.close()
        if dist.get_rank() == 0:
            shutil.rmtree(self._shared / str(step - 2), ignore_errors=True)
        start: Any = save if self._group is None else async_save
        started = start(state, checkpoint_id=self._shared / str(step), process_group=self._group)
        self._saving = None if self._group is None else started

    def load(self, state: dict[str, Any]) -> None:
        load(state, checkpoint_id=max(self._shared.iterdir(), key=lambda path: int(path.name)))

    def close(self) -> None:
        if self._saving is not None:
            self._saving.result()


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    """From when all ranks have begun until all have ended."""
    dist.barrier()
    start = time.perf_counter()
    work(*arguments)
    dist.barrier()
    return time.perf_counter() - start


def main() -> None:
    job = json.loads(sys.argv[1])
    torch.set_num_threads(1)
    dist.init_process_group("gloo", job["store"], world_size=job["ranks"], rank=job["rank"])
    training = _Training(job["size"])
    training.step(0)
    state = {"training": training}
    saver: Checkpointer | _Stock
    if job["way"] == "tierfs":
        saver = Checkpointer(job["local"], job["shared"], job["every"])
    else:
        saver = _Stock(Path(job["shared"]), job["way"] == "dcp.async_save")
    stalls = []

    def run() -> None:
        for step in range(1, job["saves"] + 1):
            training.step(step)
            stalls.append(_seconds(saver.save, state, step))
        saver.close()

    seconds = _seconds(run) if job["saves"] else _seconds(saver.load, state)
    print(json.dumps({"seconds": seconds, "stalls": stalls, "loss": training.step(-1)}), flush=True)
    dist.barrier()
    os._exit(0)  # Tearing down a gloo group sometimes hangs.


if __name__ == "__main__":
    main()
