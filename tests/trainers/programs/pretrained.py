"""Hugging Face's Trainer on distilgpt2, whose output layer is tied to its embedding."""

import os

from transformers import GPT2LMHeadModel, set_seed

from tests.trainers.programs import hugging_face


def main(folder, steps, progress):
    set_seed(0)
    model = GPT2LMHeadModel.from_pretrained(os.environ["PRETRAINED"])
    assert model.lm_head.weight is model.transformer.wte.weight
    # Training only the last block keeps a checkpoint under 400 MB.
    model.requires_grad_(False).transformer.h[-1].requires_grad_(True)
    hugging_face.train(model, folder, steps, progress)
