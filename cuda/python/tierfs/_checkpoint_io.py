"""What the `CheckpointIO` of Lightning's two packages have in common."""

import functools
import os
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

from ._hooks.lightning import local_path
from ._library import is_on_mount
from ._torch_save import save


class DirectCheckpoints:
    """Comes before `TorchCheckpointIO` among a class's bases, and leaves it all other paths."""

    def __init__(self, *, non_blocking: bool = False) -> None:
        super().__init__()
        self._non_blocking = non_blocking
        self._saves: list[Future[None]] = []
        self._removals: dict[str, Future[None]] = {}

    def _plain(self) -> Any:
        return super()

    def _collect(self, everything: bool) -> None:
        """Forgets what has ended, and raises the first failure among it."""
        pending = [*self._saves, *self._removals.values()]
        if everything:
            wait(pending)
        ended = [each for each in pending if each.done()]
        self._saves = [each for each in self._saves if each not in ended]
        self._removals = {path: each for path, each in self._removals.items() if each not in ended}
        for each in ended:
            each.result()

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        local = local_path(path) if storage_options is None else None
        if local is not None:
            local = os.path.abspath(local)
            os.makedirs(os.path.dirname(local), exist_ok=True)
        is_direct = local is not None and is_on_mount(local) and not os.path.islink(local)
        self._collect(everything=not is_direct or local in self._removals)
        if local is None or not is_direct:
            self._plain().save_checkpoint(checkpoint, path, storage_options)
        elif saving := save(checkpoint, local, non_blocking=self._non_blocking):
            self._saves.append(saving)

    def remove_checkpoint(self, path: str | Path) -> None:
        """Not before the saves that replace it are in place, and not if one of them fails."""
        local = local_path(path)
        self._collect(everything=local is None)
        if local is None or not self._saves:
            self._plain().remove_checkpoint(path)
            return
        local = os.path.abspath(local)
        removal = self._removals[local] = Future()
        self._saves[-1].add_done_callback(
            functools.partial(self._remove_after, list(self._saves), local, removal)
        )

    def _remove_after(
        self, saves: list[Future[None]], path: str, removal: Future[None], _: object
    ) -> None:
        try:
            if not any(each.exception() for each in saves):
                self._plain().remove_checkpoint(path)
        except Exception as error:
            removal.set_exception(error)
        else:
            removal.set_result(None)

    def load_checkpoint(self, *args: Any, **kwargs: Any) -> Any:
        self._collect(everything=True)
        return self._plain().load_checkpoint(*args, **kwargs)

    def teardown(self) -> None:
        self._collect(everything=True)
