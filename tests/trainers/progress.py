"""How a program tells the test what it has done."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tests.support.mounts import run

STEPS_PER_SAVE = 3


@dataclass
class Progress:
    log: Path
    # Stands for the computing that a real model would need.
    seconds_per_step: float = 0
    # Filesystems to sync after each save, as the kernel would in the minutes between real ones.
    write_back: Sequence[Path] = ()

    def report(self, kind, step, value=None):
        with self.log.open("a") as log:
            log.write(json.dumps([kind, step, value, time.monotonic()]) + "\n")

    def trained(self, step, loss):
        self.report("trained", step, float(loss))
        time.sleep(self.seconds_per_step)

    def saved(self, step):
        """The checkpoint is closed, and the events up to it are written."""
        self.report("saved", step)
        if self.write_back:
            run("sync", "--file-system", *self.write_back)

    def reports(self, kind, before=float("inf")):
        """The values by step. A last line without its newline is still being written."""
        lines = self.log.read_text().split("\n")[:-1] if self.log.exists() else []
        found = map(json.loads, lines)
        return {step: value for what, step, value, at in found if what == kind and at < before}
