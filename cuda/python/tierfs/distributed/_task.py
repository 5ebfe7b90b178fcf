"""Work in the background, and how it stands on all ranks together."""

import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

from ._team import describe


class Standing(NamedTuple):
    running: int = 0  # On how many ranks.
    progress: int = 0  # It changes while anything gets done.
    failure: str | None = None

    @classmethod
    def of_all(cls, each: Iterable["Standing"]) -> "Standing":
        running, progress, failures = zip(*each, strict=True)
        causes = (f"rank {rank}: {cause}" for rank, cause in enumerate(failures) if cause)
        return cls(sum(running), sum(progress), next(causes, None))


class Task:
    def __init__(self, work: Callable[["Task"], None], *, may_be_left: bool) -> None:
        """The interpreter waits for it before it exits, unless it `may_be_left`."""
        self.progress = 0
        self.error: Exception | None = None
        self._thread = threading.Thread(
            target=self._run, args=(work,), name="tierfs", daemon=may_be_left
        )
        self._thread.start()

    def _run(self, work: Callable[["Task"], None]) -> None:
        try:
            work(self)
        except Exception as error:
            self.error = error

    def wait(self, seconds: float | None = None) -> bool:
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def standing(self) -> Standing:
        running = self._thread.is_alive()  # First, or a failure could pass for a success.
        return Standing(running, self.progress, describe(self.error) if self.error else None)
