"""DCP's own reader, on data files that may be on another node or on shared storage."""

import bisect
import io
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, cast

from torch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from torch.distributed.checkpoint.filesystem import FileSystemReader
from torch.distributed.checkpoint.metadata import Metadata
from torch.distributed.checkpoint.planner import LoadPlan, ReadItem

from ._transfer import Read


class _Fetched(io.RawIOBase):
    """`torch.load` hops about in an item with small reads. One fetch serves several."""

    _AROUND = 16 << 10

    def __init__(self, read: Read, path: str, places: Iterable[tuple[int, int]]) -> None:
        self._read, self._path, self._places = read, path, sorted(places)
        self._position = self._cached_at = 0
        self._cached = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self._position if whence == io.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        out, at = memoryview(buffer).cast("B"), self._position
        if len(out) > self._AROUND:
            self._read(self._path, at, out)
        elif out:
            if not self._cached_at <= at <= self._cached_at + len(self._cached) - len(out):
                start, length = self._places[bisect.bisect(self._places, (at + 1, 0)) - 1]
                self._cached_at = max(start, at - self._AROUND)
                end = max(min(start + length, at + self._AROUND), at + len(out))
                self._cached = memoryview(bytearray(end - self._cached_at))
                self._read(self._path, self._cached_at, self._cached)
            out[:] = self._cached[at - self._cached_at :][: len(out)]
        self._position += len(out)
        return len(out)


class Loading:
    """One rank's part in loading a checkpoint, file by file."""

    def __init__(self, state: dict[str, Any], metadata: Metadata) -> None:
        self._metadata = metadata
        self._planner = DefaultLoadPlanner()
        self._planner.set_up_planner(state, metadata)
        self.files: dict[str, list[ReadItem]] = {}
        items = self._planner.create_local_plan().items
        for item in sorted(items, key=lambda item: self._stored(item).offset):
            self.files.setdefault(self._stored(item).relative_path, []).append(item)

    def _stored(self, item: ReadItem) -> Any:
        return self._metadata.storage_data[item.storage_index]

    def load(self, file: str, read: Read, folder: str = "") -> None:
        places = [(each.offset, each.length) for each in map(self._stored, self.files[file])]
        stream = _Fetched(read, f"{folder}/{file}", places)
        reader = FileSystemReader("")
        streams = SimpleNamespace(concat_path=lambda *_: file, create_stream=lambda *_: stream)
        reader.fs = cast(Any, streams)
        reader.set_up_storage_reader(self._metadata, False)
        reader.read_data(LoadPlan(self.files[file]), self._planner).wait()
