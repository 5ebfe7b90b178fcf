"""A plugin for the package `lightning` that saves straight into the RAM tier."""

from lightning.fabric.plugins import TorchCheckpointIO

from ._checkpoint_io import DirectCheckpoints

__all__ = ["CheckpointIO"]


class CheckpointIO(DirectCheckpoints, TorchCheckpointIO):  # type: ignore[misc]
    """With `non_blocking=True`, training goes on while the checkpoint is copied."""
