"""Tells `tierfs run` how each save went (tools/cli/run_hooks.h), and the logger `tierfs` too."""

import contextlib
import logging
import os

_VARIABLE = "TIERFS_HOOKS"
_REPORT_NAME = "/memfd:tierfs-hooks (deleted)"
_LONGEST_REPORT = 16 << 20
_LONGEST_LINE = 300

_log = logging.getLogger("tierfs")


def _append(line: str) -> None:
    path = os.environ.get(_VARIABLE, "")
    with contextlib.suppress(OSError):
        # The run may have ended, and its process's number have gone to another.
        if os.readlink(path) != _REPORT_NAME:
            return
        with open(os.open(path, os.O_WRONLY | os.O_APPEND), "ab", buffering=0) as report:
            if report.tell() < _LONGEST_REPORT:
                text = line[:_LONGEST_LINE].replace("\n", " ") + "\n"
                report.write(text.encode(errors="backslashreplace"))


def direct() -> None:
    _append("+")


def not_direct(reason: str) -> None:
    _log.debug("tierfs: a save did not go direct: %s", reason)
    _append(f"-{reason}")


def not_hooked(module: str, error: Exception) -> None:
    _log.debug("tierfs: %s is not hooked: %s", module, error)
    _append(f"!{module} is not hooked: {error}")
