"""Shared storage: a plain DCP checkpoint in each folder, whole once it has its `.metadata`."""

import contextlib
import os
import pickle
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from torch.distributed.checkpoint.metadata import Metadata

from ._shards import Index, Name, index_name, merge, sync

_METADATA = ".metadata"
_PIECES_PER_SYNC = 16  # Or the kernel would take a whole shard at once, and hide its progress.


class Shared:
    """Only the constructor does not touch the storage, and so cannot fail or hang with it."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url = url
        self._fs: AbstractFileSystem
        if "://" in url:
            self._fs, root = url_to_fs(url, **{"use_listings_cache": False, **options})
        else:
            self._fs, root = LocalFileSystem(), os.path.abspath(url)
        self._root: str = root.rstrip("/") or "/"
        self._is_posix = isinstance(self._fs, LocalFileSystem)

    def _path(self, name: Name, *file: str) -> str:
        return posixpath.join(self._root, str(name), *file)

    def _list(self, folder: str) -> list[str]:
        try:
            paths = os.listdir(folder) if self._is_posix else self._fs.ls(folder, detail=False)
        except FileNotFoundError:
            return []
        return [posixpath.basename(path.rstrip("/")) for path in paths]

    def _survey(self) -> dict[Name, bool]:
        """Whether each is whole, oldest first. `exists` would take any failure for a no."""
        names = Name.among(self._list(self._root))
        return {name: _METADATA in self._list(self._path(name)) for name in names}

    def whole(self) -> list[Name]:
        return [name for name, is_whole in self._survey().items() if is_whole]

    @contextlib.contextmanager
    def reading(self, name: Name, file: str) -> Iterator[IO[bytes]]:
        with self._fs.open(self._path(name, file), "rb") as stream:
            yield stream

    def read_metadata(self, name: Name) -> Metadata:
        with self.reading(name, _METADATA) as stream:
            metadata: Metadata = pickle.load(stream)
            return metadata

    def write(self, name: Name, file: str, pieces: Iterable[bytes | memoryview]) -> None:
        self._fs.makedirs(self._path(name), exist_ok=True)
        with self._fs.open(self._path(name, file), "wb") as stream:
            for count, piece in enumerate(pieces, 1):
                stream.write(piece)
                if count % _PIECES_PER_SYNC == 0:
                    self._sync(stream)
            self._sync(stream)

    def _sync(self, stream: IO[bytes]) -> None:
        if self._is_posix:
            stream.flush()
            os.fsync(stream.fileno())

    def publish(self, name: Name, file: str, contents: bytes) -> None:
        """It appears whole, and only after all that this rank has written before it."""
        self.write(name, f"{file}.part", [contents])
        if self._is_posix:
            sync(self._path(name))
            os.replace(self._path(name, f"{file}.part"), self._path(name, file))
        else:
            self._fs.mv(self._path(name, f"{file}.part"), self._path(name, file))

    def missing_shards(self, name: Name, shards: Iterable[int]) -> list[int]:
        there = set(self._list(self._path(name)))
        return [n for n in shards if _METADATA not in there and index_name(n) not in there]

    def commit(self, name: Name, count: int) -> None:
        """Turns the indexes of all shards into the metadata."""
        if _METADATA in self._list(self._path(name)):
            return
        paths = [self._path(name, index_name(shard)) for shard in range(count)]
        indexes = [Index.from_bytes(self._fs.cat_file(path)) for path in paths]
        self.publish(name, _METADATA, pickle.dumps(merge(indexes)))
        if self._is_posix:
            sync(self._path(name))
            sync(self._root)

    def _remove(self, name: Name, files: Iterable[str]) -> None:
        # One by one, since `rm` would take the user's path for a pattern.
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                self._fs.rm_file(self._path(name, file))

    def tidy(self, newest: Name, count: int, keep: int) -> None:
        """Leaves `keep` whole ones up to `newest`. A later step is another run's, and stays too."""
        self._remove(newest, map(index_name, range(count)))
        earlier = {name: is_whole for name, is_whole in self._survey().items() if name <= newest}
        kept = [name for name, is_whole in earlier.items() if is_whole][-keep:]
        for name in sorted(earlier.keys() - {newest, *kept}):
            self._remove(name, [_METADATA])
            if self._is_posix:
                sync(self._path(name))
            self._remove(name, self._list(self._path(name)))
            # An object store has no folders.
            with contextlib.suppress(OSError, ValueError):
                self._fs.rmdir(self._path(name))
