"""Work in the background, and how it stands on all ranks together."""

import threading
from collections.abc import Callable, Iterable
from typing import Generic, NamedTuple, TypeVar

from ._team import describe

Outcome = TypeVar("Outcome")


class Standing(NamedTuple):
    running: int = 0  # On how many ranks.
    progress: int = 0  # It changes while anything gets done.
    failure: str | None = None

    @classmethod
    def of_all(cls, each: Iterable["Standing"]) -> "Standing":
        running, progress, failures = zip(*each, strict=True)
        causes = (f"rank {rank}: {cause}" for rank, cause in enumerate(failures) if cause)
        return cls(sum(running), sum(progress), next(causes, None))


class Task(Generic[Outcome]):
    def __init__(self, work: Callable[[], Outcome], *, may_be_left: bool) -> None:
        """The interpreter waits for it before it exits, unless it `may_be_left`."""
        self._error: Exception | None = None
        self._thread = threading.Thread(
            target=self._run, args=(work,), name="tierfs", daemon=may_be_left
        )
        self._thread.start()

    def _run(self, work: Callable[[], Outcome]) -> None:
        try:
            self._outcome = work()
        except Exception as error:
            self._error = error

    def wait(self) -> None:
        self._thread.join()

    def result(self, seconds: float) -> Outcome:
        self._thread.join(seconds)
        if self._thread.is_alive():
            raise TimeoutError(f"no answer in {seconds:g} s")
        if self._error:
            raise self._error
        return self._outcome

    def standing(self, progress: int = 0) -> Standing:
        running = self._thread.is_alive()  # First, or a failure could pass for a success.
        return Standing(running, progress, describe(self._error) if self._error else None)


def within(seconds: float, work: Callable[..., Outcome], *arguments: object) -> Outcome:
    """For a call to storage that may be gone, which might never return."""
    return Task(lambda: work(*arguments), may_be_left=True).result(seconds)
