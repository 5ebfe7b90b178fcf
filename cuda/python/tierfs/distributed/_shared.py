"""Shared storage: a plain DCP checkpoint in each folder, whole once it has its `.metadata`."""

import contextlib
import hashlib
import os
import pickle
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from fsspec import AbstractFileSystem
from fsspec.asyn import AsyncFileSystem
from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem
from torch.distributed.checkpoint.metadata import Metadata

from .._folders import sync_folder
from ._shards import Index, Name, index_name, merge
from ._task import Task, within
from ._transfer import PIECE, Read

_METADATA = ".metadata"
_PIECES_PER_SYNC = 64  # Or the kernel would take a whole shard at once, and hide its progress.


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
        # It stands for the job on the nodes, where a password in the URL does not belong.
        whole_url = os.fsencode(self._fs.unstrip_protocol(self._root))
        self.job = hashlib.sha256(whole_url).hexdigest()[:16]
        self.progress = 0  # Counts what has got done.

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
    def reading(self, name: Name, file: str, patience: float) -> Iterator[Read]:
        """No call waits longer than `patience`, and one that is given up fills no buffer later."""
        stream = within(patience, self._fs.open, self._path(name, file), "rb")

        def fetch(offset: int, length: int) -> bytes:
            stream.seek(offset)
            return bytes(stream.read(length))

        def read(_: str, offset: int, buffer: memoryview) -> None:
            for start in range(0, len(buffer), PIECE):
                piece = buffer[start : start + PIECE]
                found = within(patience, fetch, offset + start, len(piece))
                if len(found) < len(piece):
                    raise EOFError(f"{file} is cut short")
                piece[:] = found

        try:
            yield read
        finally:
            Task(stream.close, may_be_left=True)

    def read_metadata(self, name: Name) -> Metadata:
        metadata: Metadata = pickle.loads(self._read(name, _METADATA))
        return metadata

    def _read(self, name: Name, file: str) -> bytes:
        self.progress += 1
        return bytes(self._fs.cat_file(self._path(name, file)))

    def write(self, name: Name, file: str, pieces: Iterable[bytes | memoryview]) -> None:
        self._fs.makedirs(self._path(name), exist_ok=True)
        with self._fs.open(self._path(name, file), "wb") as stream:
            for count, piece in enumerate(pieces, 1):
                stream.write(piece)
                self.progress += 1
                if count % _PIECES_PER_SYNC == 0:
                    self._sync(stream)
            self._sync(stream)

    def _sync(self, stream: IO[bytes]) -> None:
        if self._is_posix:
            stream.flush()
            os.fsync(stream.fileno())

    def publish(self, name: Name, file: str, contents: bytes) -> None:
        """It appears whole or not at all."""
        if isinstance(self._fs, AsyncFileSystem):  # Those are the object stores.
            self._fs.pipe_file(self._path(name, file), contents)
            return
        self.write(name, f"{file}.part", [contents])
        rename = os.replace if self._is_posix else self._fs.mv
        rename(self._path(name, f"{file}.part"), self._path(name, file))

    def missing_shards(self, name: Name, shards: Iterable[int]) -> list[int]:
        there = set(self._list(self._path(name)))
        return [n for n in shards if _METADATA not in there and index_name(n) not in there]

    def commit(self, name: Name, count: int) -> None:
        """Turns the indexes of all shards into the metadata."""
        if _METADATA in self._list(self._path(name)):
            return
        indexes = [Index.from_bytes(self._read(name, index_name(shard))) for shard in range(count)]
        self.publish(name, _METADATA, pickle.dumps(merge(indexes)))
        if self._is_posix:
            sync_folder(self._path(name))
            sync_folder(self._root)

    def _remove(self, name: Name, files: Iterable[str]) -> None:
        # One by one, since `rm` would take the user's path for a pattern.
        for file in files:
            self.progress += 1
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
                sync_folder(self._path(name))
            self._remove(name, self._list(self._path(name)))
            # An object store has no folders.
            with contextlib.suppress(OSError, ValueError):
                self._fs.rmdir(self._path(name))
