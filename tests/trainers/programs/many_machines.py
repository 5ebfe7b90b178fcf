"""A trainer for torchrun, as in docs/many-machines.md, that can be made to die."""

import argparse
import json
import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from tests.support.mounts import wait_until
from tierfs.distributed import Checkpointer, _replicas
from tierfs.distributed._shards import Store

WIDTH, BATCH, EVERY = 125, 24, 4


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


class Training:
    def __init__(self, kind):
        torch.manual_seed(0)
        layers = [torch.nn.Linear(WIDTH, WIDTH) for _ in range(3)]
        self.model = torch.nn.Sequential(layers[0], torch.nn.Tanh(), *layers[1:])
        if kind == "ddp":
            # It then keeps its first buckets, and a new process adds up in the same order.
            self.model = DistributedDataParallel(self.model, find_unused_parameters=True)
        else:
            for module in [*layers, self.model]:
                fully_shard(module, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))
        self.optimizer = torch.optim.AdamW(self.model.parameters())

    def state_dict(self):
        weights, moments = get_state_dict(self.model, self.optimizer)
        return {"model": weights, "optimizer": moments}

    def load_state_dict(self, state):
        parts = {"model_state_dict": state["model"], "optim_state_dict": state["optimizer"]}
        set_state_dict(self.model, self.optimizer, **parts)

    def step(self, number):
        batch = torch.randn(BATCH, WIDTH, generator=torch.Generator().manual_seed(number))
        inputs = batch.chunk(dist.get_world_size())[dist.get_rank()]
        self.optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(self.model(inputs), inputs.tanh())
        loss.backward()
        self.optimizer.step()
        dist.all_reduce(total := loss.detach())
        return total.item() / dist.get_world_size()


def main():
    parser = argparse.ArgumentParser()
    for name in ("kind", "work", "shared", "report"):
        parser.add_argument(f"--{name}")
    parser.add_argument("--until", type=int)
    parser.add_argument("--ending", choices=["close", "kill", "mid-save", "mid-replica", "unsaved"])
    args = parser.parse_args()
    dist.init_process_group("gloo")
    is_victim = dist.get_rank() == dist.get_world_size() - 1
    training = Training(args.kind)

    def report(**line):
        if dist.get_rank() == 0:
            with Path(args.report).open("a") as file:
                print(json.dumps(line), file=file)

    if args.ending == "unsaved":
        for step in range(1, args.until + 1):
            report(step=step, loss=training.step(step))
        return
    with Checkpointer(args.work, args.shared, every=EVERY) as saver:
        done = saver.load({"training": training})
        report(resumed=done)
        for step in range((done or 0) + 1, args.until + 1):
            report(step=step, loss=training.step(step))
            if step == args.until and args.ending == "mid-save" and is_victim:
                Store.finish = die
            if step == args.until and args.ending == "mid-replica":
                _replicas.write_file = die if is_victim else lambda *_: time.sleep(1) or die()
            saver.save({"training": training}, step)
            # A real step is long enough for these.
            saver._replicas.wait()
            wait_until(lambda: not saver._uploads.standing().running, "the upload has ended")
            dist.barrier()
        if args.ending == "kill" and is_victim:
            die()
        dist.barrier()


if __name__ == "__main__":
    main()
    # Tearing down a gloo group sometimes hangs, with or without tierfs.
    os._exit(0)
