"""torch.distributed.checkpoint. Each rank rewrites its shard in place, and then comes .metadata."""

import os

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.utils.tensorboard import SummaryWriter

from tests.trainers.programs import toy
from tests.trainers.progress import STEPS_PER_SAVE


def main(folder, steps, progress):
    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    store = progress.log.with_suffix(".store").as_uri()
    torch.distributed.init_process_group("gloo", store, world_size=ranks, rank=rank)
    model = torch.nn.parallel.DistributedDataParallel(toy.make_model())
    optimizer = torch.optim.Adam(model.parameters())
    checkpoint = folder / "checkpoint"

    def state_at(step):
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "step": step}

    done = 0
    if (checkpoint / ".metadata").exists():
        state = state_at(0)
        dcp.load(state, checkpoint_id=checkpoint)
        set_state_dict(
            model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optimizer"]
        )
        done = state["step"]

    events = SummaryWriter(folder / "logs") if rank == 0 else None
    for step in range(done + 1, steps + 1):
        loss = toy.train_step(model, optimizer, step, rank)
        if events:
            events.add_scalar("loss", loss, step)
            progress.trained(step, loss)
        if step % STEPS_PER_SAVE == 0:
            dcp.save(state_at(step), checkpoint_id=checkpoint)
            if events:
                events.flush()
                progress.saved(step)
    torch.distributed.barrier()
    # Tearing down a gloo group sometimes hangs, with or without tierfs.
    os._exit(0)
