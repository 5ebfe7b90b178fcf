"""An Optuna study in SQLite, with its default settings. A trial counts as a save."""

import time

import optuna

from tests.trainers.progress import STEPS_PER_SAVE


def main(folder, steps, progress):
    study = optuna.create_study(
        study_name="study",
        storage=f"sqlite:///{folder}/optuna.db",
        sampler=optuna.samplers.RandomSampler(),
        load_if_exists=True,
    )
    told = None
    for _ in range(steps // STEPS_PER_SAVE):
        trial = study.ask()
        # SQLite commits by removing its journal, and does not sync that. So on any disk a commit
        # is only certain to outlast a power cut once the next has been made.
        if told:
            progress.report("committed", told.number, told.value)
        told = study.tell(trial, trial.suggest_float("x", -1, 1) ** 2)
        progress.saved(trial.number)
        time.sleep(progress.seconds_per_step)
