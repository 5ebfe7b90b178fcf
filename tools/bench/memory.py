"""Memory as the kernel reports it."""

import threading
from pathlib import Path

from .commands import BenchError


def _sum_of_fields(path: Path, *names: str) -> int:
    fields = (line.partition(":") for line in path.read_text().splitlines())
    return sum(int(value.split()[0]) * 1024 for name, _, value in fields if name in names)


def page_cache() -> int:
    return _sum_of_fields(Path("/proc/meminfo"), "Active(file)", "Inactive(file)")


def require_available(needed: int) -> None:
    available = _sum_of_fields(Path("/proc/meminfo"), "MemAvailable")
    if available < needed:
        raise BenchError(
            f"this row needs {needed / 1e9:.1f} GB of RAM and {available / 1e9:.1f} GB is"
            " available; use --quick or fewer --peers"
        )


def _is_shared_memory(fd: Path) -> bool:
    try:
        return str(fd.readlink()).startswith("/memfd:")
    except FileNotFoundError:
        return False


class PeakMemory:
    """Samples RssAnon + RssFile, and either all of RssShmem or what is not the RAM tier's."""

    def __init__(self, pid: int, with_ram_tier: bool = False) -> None:
        self._fields = ["RssAnon", "RssFile", *(["RssShmem"] if with_ram_tier else [])]
        self.bytes = 0
        self._status = Path(f"/proc/{pid}/status")
        shared = [] if with_ram_tier else Path(f"/proc/{pid}/fd").iterdir()
        self._shared = {fd.stat().st_ino: fd for fd in shared if _is_shared_memory(fd)}.values()
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        last_sample = False
        while not last_sample:
            last_sample = self._done.wait(0.02)
            try:
                shared = sum(fd.stat().st_blocks * 512 for fd in self._shared)
                self.bytes = max(self.bytes, _sum_of_fields(self._status, *self._fields) + shared)
            except OSError:
                # The daemon died, which the command under way reports better.
                return
