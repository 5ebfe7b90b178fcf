"""The rows by short name. A row's docstring is printed as its method."""

from collections.abc import Callable

from ..results import Result
from ..rig import Settings
from . import (
    cold,
    everyday,
    flushing,
    guarding,
    libraries,
    nodes,
    policy,
    restarting,
    saving,
    scale,
    sealing,
)

ROWS: dict[str, Callable[[Settings], list[Result]]] = {
    "large": saving.large_writes,
    "small": saving.small_writes,
    "savers": libraries.real_savers,
    "wear": saving.wear,
    "busy": flushing.save_during_flush,
    "flush": flushing.flush_speed,
    "run": policy.long_run,
    "hdd": policy.hard_disk,
    "cold": cold.ruled_cold,
    "read": everyday.read_images,
    "dataset": everyday.read_shards,
    "append": everyday.append_lines,
    "files": scale.many_files,
    "million": scale.a_million_files,
    "seal": sealing.beside_pending_files,
    "guard": guarding.cost_of_guard,
    "pause": restarting.pauses,
    "mount": scale.mount_time,
    "nodes": nodes.two_nodes,
}
