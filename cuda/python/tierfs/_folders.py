"""What the standard library lacks for folders."""

import os


def sync_folder(path: str | os.PathLike[str]) -> None:
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
