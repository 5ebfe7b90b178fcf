"""Messages between the ranks, and steps that succeed or fail for all of them."""

import contextlib
import enum
import logging
import pickle
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist

Given = TypeVar("Given")
Taken = TypeVar("Taken")

_MOST_CAUSES_TOLD = 3


class CheckpointError(RuntimeError):
    """Every rank raises it. The message names the ranks that have failed, and why."""


class Channel(enum.IntEnum):
    """One thread at a time sends to a rank on each."""

    AGREEING = 1
    REQUESTS = 2
    REPLIES = 3


class _Report(NamedTuple):
    doing: str
    pickled: bytes = b""
    failure: str | None = None


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _decide(reports: list[_Report], decide: Callable[[list[Any]], Sequence[Any]]) -> Any:
    """An answer for each rank, or the text of a failure."""
    causes: dict[str, list[int]] = {}
    for rank, (doing, _, failure) in enumerate(reports):
        if failure or doing != reports[0].doing:
            causes.setdefault(failure or f"it tries to {doing} instead", []).append(rank)
    if causes:
        return "; ".join(
            f"rank {ranks[0]}{f' and {len(ranks) - 1} more' if ranks[1:] else ''}: {cause}"
            for cause, ranks in list(causes.items())[:_MOST_CAUSES_TOLD]
        )
    try:
        return list(decide([pickle.loads(report.pickled) for report in reports]))
    except Exception as error:
        return describe(error)


class Team:
    """All the ranks of the default process group, or this process alone if there is none."""

    def __init__(self, timeout: float) -> None:
        is_distributed = dist.is_available() and dist.is_initialized()
        self.rank: int = dist.get_rank() if is_distributed else 0
        self.size: int = dist.get_world_size() if is_distributed else 1
        # Groups of its own, so that nothing here queues among the trainer's collectives or on its
        # GPUs. A timeout ends a whole group, and a stuck replica must not end the saving.
        self._groups: list[Any] = [
            dist.new_group(backend="gloo", timeout=timedelta(seconds=timeout))
            for _ in range(2 if self.size > 1 else 0)
        ]

    def disband(self) -> None:
        while self._groups:
            dist.destroy_process_group(self._groups.pop())

    def warn(self, message: str) -> None:
        """For what every rank knows, so that it is said once."""
        if self.rank == 0:
            logging.getLogger("tierfs").warning("tierfs: %s", message)

    # Not `dist.send` and `dist.recv`, which fail once the trainer has destroyed the default group.
    # The other end of a replica would then keep its process from exiting.
    def send_from(self, buffer: bytearray | memoryview, to: int, channel: Channel) -> None:
        if buffer:
            group = self._groups[channel != Channel.AGREEING]
            group.send([torch.frombuffer(buffer, dtype=torch.uint8)], to, channel).wait()

    def receive_into(self, buffer: bytearray | memoryview, source: int, channel: Channel) -> None:
        if buffer:
            group = self._groups[channel != Channel.AGREEING]
            group.recv([torch.frombuffer(buffer, dtype=torch.uint8)], source, channel).wait()

    def send(self, message: object, to: int, channel: Channel) -> None:
        pickled = bytearray(pickle.dumps(message))
        self.send_from(bytearray(len(pickled).to_bytes(8, "little")), to, channel)
        self.send_from(pickled, to, channel)

    def receive(self, source: int, channel: Channel) -> Any:
        self.receive_into(length := bytearray(8), source, channel)
        self.receive_into(pickled := bytearray(int.from_bytes(length, "little")), source, channel)
        return pickle.loads(pickled)

    def _branches(self) -> list[range]:
        """The ranks form a binomial tree. Each branch below this rank is led by its first."""
        end = min(self.rank + (self.rank & -self.rank or self.size), self.size)
        starts = (1 << bit for bit in range((end - self.rank - 1).bit_length()))
        return [range(self.rank + start, min(self.rank + 2 * start, end)) for start in starts]

    def _collect(self, reports: list[_Report]) -> list[_Report]:
        for branch in self._branches():
            try:
                reports += self.receive(branch.start, Channel.AGREEING)
            except RuntimeError as error:
                lost = reports[0]._replace(failure=f"it does not answer ({error})")
                reports += [lost, *[_Report(lost.doing)] * (len(branch) - 1)]
        return reports

    def _ask_above(self, reports: list[_Report]) -> Any:
        above = self.rank & (self.rank - 1)
        try:
            self.send(reports, above, Channel.AGREEING)
            return self.receive(above, Channel.AGREEING)
        except RuntimeError as error:
            return f"rank {above}: it does not answer ({error})"

    def deal(
        self,
        doing: str,
        work: Callable[[], Given],
        decide: Callable[[list[Given]], Sequence[Taken]],
    ) -> Taken:
        """Each rank does `work`. From all the results, `decide` makes an answer for each rank."""
        cause = None
        try:
            own = _Report(doing, pickle.dumps(work()))
        except Exception as error:
            own, cause = _Report(doing, failure=describe(error)), error
        reports = self._collect([own])
        answers = self._ask_above(reports) if self.rank > 0 else _decide(reports, decide)
        has_failed = isinstance(answers, str)
        for branch in reversed(self._branches()):
            part = slice(branch.start - self.rank, branch.stop - self.rank)
            # The next step will find that it is gone.
            with contextlib.suppress(RuntimeError):
                self.send(answers if has_failed else answers[part], branch.start, Channel.AGREEING)
        if has_failed:
            raise CheckpointError(f"tierfs: cannot {doing}: {answers}") from cause
        answer: Taken = answers[0]
        return answer

    def agree(
        self, doing: str, work: Callable[[], Given], decide: Callable[[list[Given]], Taken]
    ) -> Taken:
        """The same, with one answer for all. Only rank 0 calls `decide`."""
        return self.deal(doing, work, lambda results: [decide(results)] * self.size)

    def do(self, doing: str, work: Callable[[], object]) -> None:
        self.agree(doing, work, lambda _: None)
