"""Marks each framework's checkpoint, so that a flush takes all of its files or none."""

import contextlib
import contextvars
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from .._library import saving_part
from .wrapping import Function, release_of, wrap


class _Scope(contextlib.ExitStack):
    """The outermost hooked call of a thread. A mark that begins in it lasts until its end."""

    is_marked = False


_scope: contextvars.ContextVar[_Scope | None] = contextvars.ContextVar("scope", default=None)


@contextlib.contextmanager
def _in_scope() -> Iterator[_Scope]:
    if (outer := _scope.get()) is not None:
        yield outer
        return
    with _Scope() as scope:
        scope.callback(_scope.reset, _scope.set(scope))
        yield scope


def saves(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    with _in_scope() as scope:
        if not scope.is_marked:
            scope.is_marked = True
            scope.enter_context(saving_part())
        return original(*args, **kwargs)


def _may_save(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    """For a function that is called at every step, where a mark would cost too much."""
    with _in_scope():
        return original(*args, **kwargs)


def mark_dcp(module: ModuleType) -> None:
    wrap(module, "_save_state_dict" if release_of("torch") >= (2, 2) else "save_state_dict", saves)


def mark_accelerate(module: ModuleType) -> None:
    wrap(module.Accelerator, "save_state", saves)


def mark_fabric(module: ModuleType) -> None:
    wrap(module.Fabric, "save", saves)


def mark_lightning(module: ModuleType) -> None:
    wrap(module.Trainer, "save_checkpoint", saves)


def mark_model_checkpoint(module: ModuleType) -> None:
    """It saves the best and the last, and removes what they replace."""
    for name in "on_train_batch_end", "on_train_epoch_end", "on_validation_end":
        wrap(module.ModelCheckpoint, name, _may_save)
