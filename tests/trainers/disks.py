"""A disk with room for real checkpoints."""

import os

from tests.safety.devices import LoopDisk
from tests.support.mounts import run


class TrainingDisk(LoopDisk):
    size = 1 << 30

    def __enter__(self):
        self.root.mkdir(parents=True)
        self.image.touch(exist_ok=False)
        os.truncate(self.image, self.size)
        # Or the kernel would go on formatting it, and add to the bytes written.
        ext4 = ["-E", "lazy_itable_init=0,lazy_journal_init=0"]
        run(f"mkfs.{self.kind}", "-q", *(ext4 if self.kind == "ext4" else []), self.image)
        self._mount()
        self.workspace = self.root / "workspace"
        self.workspace.mkdir()
        self.sync()
        return self


class LargeTrainingDisk(TrainingDisk):
    size = 4 << 30
