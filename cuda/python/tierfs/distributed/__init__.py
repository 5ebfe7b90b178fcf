"""Checkpoints of a job on many machines: each node saves to its own RAM."""

from ._checkpointer import Checkpointer
from ._team import CheckpointError

__all__ = ["CheckpointError", "Checkpointer"]
