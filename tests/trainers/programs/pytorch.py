"""torch.save in place. The weights and the optimizer are two files, which must stay a pair."""

import torch
from torch.utils.tensorboard import SummaryWriter

from tests.trainers.programs import toy
from tests.trainers.progress import STEPS_PER_SAVE


def main(folder, steps, progress):
    model = toy.make_model()
    optimizer = torch.optim.Adam(model.parameters())
    done = 0
    if (folder / "model.pt").exists():
        model.load_state_dict(torch.load(folder / "model.pt"))
        state = torch.load(folder / "optimizer.pt")
        optimizer.load_state_dict(state["optimizer"])
        done = state["step"]

    with SummaryWriter(folder / "logs") as events:
        for step in range(done + 1, steps + 1):
            loss = toy.train_step(model, optimizer, step)
            events.add_scalar("loss", loss, step)
            progress.trained(step, loss)
            if step % STEPS_PER_SAVE == 0:
                torch.save(model.state_dict(), folder / "model.pt")
                state = {"optimizer": optimizer.state_dict(), "step": step}
                torch.save(state, folder / "optimizer.pt")
                events.flush()
                progress.saved(step)
