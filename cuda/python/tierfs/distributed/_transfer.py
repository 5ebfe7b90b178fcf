"""Ranks read files from each other's nodes, through the process group."""

import contextlib
import ctypes
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from types import TracebackType

from .._library import Load
from ._task import Task
from ._team import Channel, Team, describe

PIECE = 4 << 20  # The most that one read or message carries.

# Fills the buffer from that offset of a file, whose path is relative to a node's folder.
Read = Callable[[str, int, memoryview], None]


class Files(contextlib.AbstractContextManager["Files"]):
    """Reads this node's files straight from the RAM tier, so that no cache holds them again."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._open: dict[str, Load] = {}

    def read(self, path: str, offset: int, buffer: memoryview) -> None:
        if path not in self._open:
            self._open[path] = Load(self._root / path)
        if buffer:
            address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
            self._open[path].read_into(offset, address, len(buffer))

    def __exit__(self, *_: type[BaseException] | BaseException | TracebackType | None) -> None:
        for file in self._open.values():
            file.close()


def pieces(read: Read, path: str, size: int) -> Iterator[memoryview]:
    """Each is good until the next."""
    buffer = memoryview(bytearray(min(size, PIECE)))
    for offset in range(0, size, PIECE):
        read(path, offset, piece := buffer[: size - offset])
        yield piece


def _serve(team: Team, files: Files, asker: int) -> None:
    buffer = memoryview(bytearray(PIECE))
    while request := team.receive(asker, Channel.REQUESTS):
        path, offset, length = request
        try:
            files.read(path, offset, buffer[:length])
        except Exception as error:
            team.send(describe(error), asker, Channel.REPLIES)
        else:
            team.send(None, asker, Channel.REPLIES)
            team.send_from(buffer[:length], asker, Channel.REPLIES)


def _reading_from(team: Team, holder: int) -> Read:
    def read(path: str, offset: int, buffer: memoryview) -> None:
        for start in range(0, len(buffer), PIECE):
            piece = buffer[start : start + PIECE]
            team.send((path, offset + start, len(piece)), holder, Channel.REQUESTS)
            if failure := team.receive(holder, Channel.REPLIES):
                raise OSError(f"on the node of rank {holder}: {failure}")
            team.receive_into(piece, holder, Channel.REPLIES)

    return read


def exchange(
    team: Team,
    root: Path,
    askers: Collection[int],
    holders: Collection[int],
    visit: Callable[[int, Read], None],
) -> None:
    """Serves each of `askers`, and meanwhile visits each of `holders`, who must expect that.

    Both go by the distance between the two ranks, so that no circle of them waits for each other.
    A failure with one rank does not end the dealings with the others, who would wait in vain.
    """
    errors: list[Exception] = []

    def serve() -> None:
        with Files(root) as files:
            for asker in sorted(askers, key=lambda asker: (asker - team.rank) % team.size):
                try:
                    _serve(team, files, asker)
                except Exception as error:
                    errors.append(error)

    serving = Task(serve, may_be_left=False)
    for holder in sorted(holders, key=lambda holder: (team.rank - holder) % team.size):
        try:
            try:
                visit(holder, _reading_from(team, holder))
            finally:
                team.send(None, holder, Channel.REQUESTS)
        except Exception as error:
            errors.append(error)
    serving.wait()
    if errors:
        raise errors[0]
