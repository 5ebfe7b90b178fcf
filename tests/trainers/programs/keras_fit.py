"""Keras with BackupAndRestore, which rewrites an HDF5 file and then the epoch's number."""

import keras
import numpy as np
from torch.utils.tensorboard import SummaryWriter

from tests.trainers.programs.toy import LAYERS, WIDTH
from tests.trainers.progress import STEPS_PER_SAVE


class Reporter(keras.callbacks.Callback):
    """Also writes the events, since Keras's own callback for them needs TensorFlow."""

    def __init__(self, progress, events):
        super().__init__()
        self.progress, self.events = progress, events

    def on_epoch_begin(self, epoch, logs=None):
        self.step = epoch * STEPS_PER_SAVE

    def on_train_batch_end(self, batch, logs=None):
        self.step += 1
        self.events.add_scalar("loss", logs["loss"], self.step)
        self.progress.trained(self.step, logs["loss"])

    def on_epoch_end(self, epoch, logs=None):
        self.events.flush()
        self.progress.saved(self.step)


def main(folder, steps, progress):
    keras.utils.set_random_seed(0)
    layers = [keras.layers.Dense(WIDTH, activation="tanh") for _ in range(LAYERS)]
    model = keras.Sequential([keras.Input([WIDTH]), *layers])
    model.compile(optimizer="adam", loss="mse")
    inputs = np.random.default_rng(0).standard_normal((4 * STEPS_PER_SAVE, WIDTH), np.float32)
    backup = keras.callbacks.BackupAndRestore(str(folder / "backup"), delete_checkpoint=False)
    with SummaryWriter(folder / "logs") as events:
        model.fit(
            inputs,
            np.tanh(inputs),
            batch_size=4,
            epochs=steps // STEPS_PER_SAVE,
            shuffle=False,
            verbose=0,
            callbacks=[backup, Reporter(progress, events)],
        )
