"""Hugging Face's Trainer, which fills a new folder for each save and removes the oldest."""

import os

import torch
from transformers import (
    GPT2Config,
    GPT2LMHeadModel,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)
from transformers.trainer_utils import get_last_checkpoint

from tests.trainers.progress import STEPS_PER_SAVE


class Reporter(TrainerCallback):
    def __init__(self, progress):
        self.progress = progress

    def on_log(self, args, state, control, logs, **_):
        if "loss" in logs:
            self.progress.trained(state.global_step, logs["loss"])

    def on_step_begin(self, args, state, control, model, **_):
        if str(state.global_step) == os.environ.get("DIVERGE_AT"):
            next(model.parameters()).data[0] = torch.nan

    def on_save(self, args, state, control, **_):
        self.progress.saved(state.global_step)


def main(folder, steps, progress):
    set_seed(0)
    config = GPT2Config(
        vocab_size=1024,
        n_positions=8,
        n_embd=256,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    train(GPT2LMHeadModel(config), folder, steps, progress)


def train(model, folder, steps, progress):
    arguments = TrainingArguments(
        output_dir=str(folder),
        max_steps=steps,
        per_device_train_batch_size=2,
        lr_scheduler_type="constant",
        save_steps=STEPS_PER_SAVE,
        save_total_limit=None if "KEEP_ALL" in os.environ else 2,
        logging_steps=1,
        report_to="tensorboard",
        disable_tqdm=True,
        use_cpu=True,
    )
    texts = torch.randint(model.config.vocab_size, (2048, 8))
    trainer = Trainer(
        model,
        arguments,
        train_dataset=[{"input_ids": text, "labels": text} for text in texts],
        callbacks=[Reporter(progress)],
    )
    trainer.train(resume_from_checkpoint=get_last_checkpoint(folder))
