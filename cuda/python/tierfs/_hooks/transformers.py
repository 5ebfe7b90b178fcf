"""Hugging Face's Trainer: it is marked, and has its slots made shortly before it saves."""

import contextlib
import math
import os
import time
import weakref
from types import ModuleType
from typing import Any

import torch

from .._library import expect
from .marks import saves
from .wrapping import Function, wrap

_SECONDS_AHEAD = 30

# For each Trainer: when its last step ended, how many saves it was into the run, and the number of
# the last save that was announced.
_steps: weakref.WeakKeyDictionary[object, tuple[float, float, int]] = weakref.WeakKeyDictionary()


def _file_sizes(trainer: Any) -> list[int]:
    """Of the weights and the optimizer. With adapters, only those are saved."""
    is_adapted = hasattr(trainer.model, "peft_config")
    weights = [each for each in trainer.model.parameters() if each.requires_grad or not is_adapted]
    states = [] if trainer.args.save_only_model else trainer.optimizer.state.values()
    moments = [each for state in states for each in state.values() if torch.is_tensor(each)]
    return [sum(tensor.nbytes for tensor in file) for file in (weights, moments)]


def _look_ahead(trainer: Any) -> None:
    arguments, state = trainer.args, trainer.state
    is_sharded = trainer.is_deepspeed_enabled or trainer.is_fsdp_enabled
    if is_sharded or not arguments.should_save or arguments.save_strategy not in ("steps", "epoch"):
        return
    done = (
        state.global_step / state.save_steps if arguments.save_strategy == "steps" else state.epoch
    )
    now, next_save = time.monotonic(), math.ceil(done)
    then, done_then, announced = _steps.get(trainer, (now, done, 0))
    is_due = False
    if announced != next_save and done_then < done < next_save:
        steps_left = (next_save - done) / (done - done_then)
        is_due = steps_left <= 2 or steps_left * (now - then) <= _SECONDS_AHEAD
    _steps[trainer] = now, done, next_save if is_due else announced
    if is_due:
        expect(os.path.join(arguments.output_dir, "checkpoint"), _file_sizes(trainer))


def _after_step(original: Function, trainer: Any, /, *args: Any, **kwargs: Any) -> Any:
    with contextlib.suppress(Exception):  # It only saves time.
        _look_ahead(trainer)
    return original(trainer, *args, **kwargs)


def hook_trainer(module: ModuleType) -> None:
    wrap(module.Trainer, "_save_checkpoint", saves)
    wrap(module.Trainer, "_maybe_log_save_evaluate", _after_step)
