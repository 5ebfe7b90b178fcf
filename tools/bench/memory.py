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


class PeakMemory:
    """Samples RssAnon + RssFile. The RAM tier's slots are RssShmem."""

    def __init__(self, pid: int, with_ram_tier: bool = False) -> None:
        self._fields = ["RssAnon", "RssFile", *(["RssShmem"] if with_ram_tier else [])]
        self.bytes = 0
        self._status = Path(f"/proc/{pid}/status")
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
                self.bytes = max(self.bytes, _sum_of_fields(self._status, *self._fields))
            except OSError:
                # The daemon died, which the command under way reports better.
                return
