"""Calls flush-now at random times, beside the flushes of the schedule."""

import random
import threading
import time


class Flusher:
    def __init__(self, mount, chance, longest_wait):
        self._mount = mount
        self._flushes = []
        self.stop = threading.Event()
        pace = random.Random(chance.random()), longest_wait
        self._thread = threading.Thread(target=self._repeat, args=pace)
        self._thread.start()

    def _repeat(self, chance, longest_wait):
        while not self.stop.wait(chance.uniform(0, longest_wait)):
            self.flush_now()

    def flush_now(self):
        asked = time.monotonic()
        if succeeded := self._mount.flush(check=False).returncode == 0:
            self._flushes.append((asked, time.monotonic()))
        return succeeded

    def last_acknowledged(self, before):
        """When the last call was made that had succeeded by then, or 0."""
        return max((asked for asked, returned in self._flushes if returned < before), default=0)

    def close(self):
        self.stop.set()
        self._thread.join()
