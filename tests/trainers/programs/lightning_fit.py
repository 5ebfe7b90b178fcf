"""Lightning, which writes each checkpoint in TMPDIR, renames it in, and removes the one before."""

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import TensorBoardLogger

from tests.trainers.programs import toy
from tests.trainers.progress import STEPS_PER_SAVE


class Module(lightning.LightningModule):
    def __init__(self, progress):
        super().__init__()
        self.model = toy.make_model()
        self.progress = progress

    def training_step(self, batch):
        step = self.global_step + 1
        loss = toy.loss_at(self.model, step)
        self.logger.log_metrics({"loss": loss.item()}, step)
        self.progress.trained(step, loss.item())
        return loss

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


class ReportedCheckpoint(ModelCheckpoint):
    def on_train_epoch_end(self, trainer, module):
        super().on_train_epoch_end(trainer, module)
        trainer.logger.experiment.flush()
        module.progress.saved(trainer.global_step)


def main(folder, steps, progress):
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=steps // STEPS_PER_SAVE,
        logger=TensorBoardLogger(folder),
        callbacks=[ReportedCheckpoint(folder / "checkpoints", save_last=True)],
        enable_progress_bar=False,
        enable_model_summary=False,
    )
    batches = torch.utils.data.DataLoader(range(STEPS_PER_SAVE))
    trainer.fit(Module(progress), batches, ckpt_path="last")
